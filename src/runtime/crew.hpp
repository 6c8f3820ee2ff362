// A Team's threads.
#pragma once

#include <condition_variable>
#include <functional>

#include "core/system.hpp"
#include "runtime/threads.hpp"
#include "shardwise/team.hpp"

namespace shardwise {

/// The caller is rank 0, and each other rank has a thread.
class Team::Crew {
 public:
  using Job = std::function<void(const Group&)>;

  /// Without `given` devices, all are the CPU.
  Crew(int size, std::vector<Device> given);
  ~Crew() { close(); }

  std::vector<Device> devices;

  [[nodiscard]] int size() const { return static_cast<int>(groups_.size()); }
  [[nodiscard]] bool in_own_process() const { return birthplace_.is_here(); }

  /// Runs `job` on every rank, and rethrows the first cause.
  void run(const Job& job);
  void close();

 private:
  void post(const Job* job);
  void serve(const Group& group);
  void attempt(const Group& group);
  template <class Ready>
  void await(std::condition_variable& changed, Ready ready);

  Birthplace birthplace_;
  std::vector<Group> groups_;
  std::vector<std::thread> threads_;
  runtime::FirstCause cause_;
  bool crowded_, closed_ = false;
  std::mutex turn_;   // Held for a whole run.
  std::mutex mutex_;  // For the two conditions.
  std::condition_variable posted_, finished_;
  const Job* job_ = nullptr;  // Published by `round_`; null ends the threads.
  std::atomic<std::int64_t> round_ = 0;
  std::atomic<int> busy_ = 0;
};

}  // namespace shardwise
