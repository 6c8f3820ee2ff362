// Groups whose ranks are threads of this process.
#pragma once

#include <exception>
#include <mutex>
#include <vector>

#include "shardwise/group.hpp"

namespace shardwise::runtime {

/// One handle for each rank.
std::vector<Group> make_thread_groups(int size);

/// Of the errors that the ranks threw, the one that started it.
class FirstCause {
 public:
  /// In a catch block, on any thread.
  void record();
  /// Throws it, if there is one, and forgets it.
  void rethrow();

 private:
  std::mutex mutex_;
  std::exception_ptr error_;
  bool is_consequence_ = false;
};

}  // namespace shardwise::runtime
