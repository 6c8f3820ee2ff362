// The steps of a random program. Each makes some calls and checks every result against an oracle.
#pragma once

#include <shardwise/group.hpp>

#include "support/random.hpp"

namespace shardwise::test {

/// All ranks of the group take the same step with the same seed. A wrong result throws
/// std::logic_error, and the library's errors pass through.
using StepBody = void (*)(const Group& group, std::uint64_t seed);

struct Step {
  const char* name;
  StepBody run;
  /// Whether a rank can wait in it for a peer that is itself only waiting for a third.
  bool chains;
};

Step random_step(Random& random);

/// `victim` makes another call than the rest. All must raise MismatchError and write nothing.
void disagree(const Group& group, std::uint64_t seed, int victim);
/// `victim` passes a bad argument. All must raise an ArgumentError that names it.
void blunder(const Group& group, std::uint64_t seed, int victim);

}  // namespace shardwise::test
