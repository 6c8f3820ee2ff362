// Starts the ranks together and finds the slowest, without the help of any contender.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "shardwise/group.hpp"

namespace shardwise::bench {

/// Nanoseconds on a clock that all processes of this host share.
[[nodiscard]] std::int64_t now();

/// Keeps the calling thread on a core of its own among those that it may use. Ranks that outnumber
/// the cores stay unpinned.
void pin(int rank, int ranks);

/// A barrier in memory of its own, so that it warms no contender's flags or code.
/// The constructor and every method are collectives.
class Referee {
 public:
  /// Hosts that are network namespaces of one machine share its memory and its clock.
  enum class Hosts : bool { one, namespaces };

  explicit Referee(const Group& group, Hosts hosts = Hosts::one);
  Referee(const Referee&) = delete;
  Referee& operator=(const Referee&) = delete;
  ~Referee();

  /// Waits for all ranks, and returns the largest of their values.
  std::int64_t max(std::int64_t value);

  /// Starts `call` on all ranks at once, and returns the slowest rank's nanoseconds.
  std::int64_t time(const std::function<void()>& call);

 private:
  struct Seat;
  struct Detach {
    void operator()(Seat* seats) const noexcept;
  };

  void attach();
  void wait_for(int rank) const;

  Group group_;
  std::unique_ptr<Seat[], Detach> seats_;
  std::int64_t turn_ = 0;
  bool crowded_ = true;  // The ranks outnumber their cores.
};

}  // namespace shardwise::bench
