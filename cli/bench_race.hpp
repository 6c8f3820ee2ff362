// Times contenders in alternating rounds, so that the machine's drift falls on all alike.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "bench_referee.hpp"

namespace shardwise::bench {

/// One way to do a job. Only `call` is timed.
struct Contender {
  std::string name;
  std::function<void()> prepare;  ///< Rewrites the input, so that no other core has it cached.
  std::function<void()> call;
  std::function<bool()> check;  ///< Reads the whole output.
};

struct RaceOptions {
  int rounds = 5;
  /// For each contender, preparing and checking included. It gets a call in each of the
  /// first five rounds however long that takes.
  double seconds = 0.05;
  /// Even a long call gets a warm-up in each turn, as it needs to if it reuses its last result's
  /// pages.
  bool always_warms = false;
};

struct Timing {
  double seconds = 0;  ///< The median over calls of the slowest rank's time.
  std::int64_t calls = 0;
};

/// A collective that throws Error on all ranks if the contender's check fails on any.
void require_right_result(Referee& referee, const Contender& contender);

/// A collective that gives one timing for each contender, the same on all ranks.
/// It checks the result of every call.
[[nodiscard]] std::vector<Timing> race(Referee& referee, std::span<const Contender> contenders,
                                       const RaceOptions& options = {});

}  // namespace shardwise::bench
