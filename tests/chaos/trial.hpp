// One seed's run: a random program on real processes, with one fault.
#pragma once

#include <array>
#include <chrono>
#include <string>
#include <vector>

#include "chaos/steps.hpp"

namespace shardwise::test {

using Clock = std::chrono::steady_clock;

enum class Fault {
  kill,
  stop,   ///< Until the other ranks have timed out and gone. Then the victim resumes.
  pause,  ///< A stop that ends before any timeout.
  mismatch,
  bad_argument,
};

/// All that a seed fixes. How the ranks interleave is left to the scheduler.
struct Program {
  static constexpr int max_size = 6;

  struct Line {
    Step step;
    std::uint64_t seed;
    bool in_subgroup;
  };

  explicit Program(std::uint64_t seed);
  [[nodiscard]] std::string describe() const;

  int size;
  std::vector<Line> lines;
  Fault fault;
  int victim;
  int fault_line;
  std::chrono::microseconds fuse;  ///< From the start of that line to the signal.
};

/// An error that a rank caught, in a form that can lie in shared memory.
struct Caught {
  enum class Kind { nothing, peer_lost, timeout, other };

  Kind kind = Kind::nothing;
  unsigned named = 0;  ///< A bit for each rank that it names, numbered as in the whole group.
  Clock::time_point when;
  std::array<char, 400> message = {};
};

struct Outcome {
  int line = 0;  ///< How many lines the rank finished.
  Caught in_subgroup;
  Caught in_group;
};

struct Trial {
  Clock::time_point struck;  ///< When the victim's signal was due.
  std::array<Outcome, Program::max_size> ranks;
};

/// Runs the program, and fails the test on a wrong result, a crash or a hang. The caller judges the
/// errors. `stop_timeout` is the group's timeout from the line in which a rank is stopped.
Trial run_trial(const Program& program, double stop_timeout);

}  // namespace shardwise::test
