// One collective as all its ranks see it. Each rank builds the same scenario from the same seed.
#pragma once

#include "support/call.hpp"
#include "support/values.hpp"

namespace shardwise::test {

struct Scenario {
  std::vector<Call> calls;
  std::vector<Tensor> inputs;  ///< Absent off the root of a broadcast or scatter.

  [[nodiscard]] int size() const { return static_cast<int>(calls.size()); }
  [[nodiscard]] std::string describe() const;
};

/// Every rank makes the same call on random data of the same shape.
Scenario uniform_scenario(Random& random, int size, const Call& call, DType dtype,
                          const Shape& shape, Values values = Values::moderate);

/// Random dtype, options, shapes and values. No input has more than about `max_bytes`.
Scenario random_scenario(Random& random, int size, Kind kind, std::int64_t max_bytes);

/// The oracle: what `rank` must get.
Tensor expected(const Scenario& scenario, int rank);

/// The index at which `rank`'s part starts in the array that the call splits or joins.
std::int64_t part_offset(const Scenario& scenario, int rank);

}  // namespace shardwise::test
