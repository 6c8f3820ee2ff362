// Random elements, chosen so that a wrong order, rounding or offset changes the bits.
#pragma once

#include "support/random.hpp"
#include "support/tensor.hpp"

namespace shardwise::test {

/// Which floating-point numbers to draw. Other dtypes get random bits.
enum class Values {
  moderate,  ///< Close enough in size that every sum rounds.
  special,   ///< NaNs with payloads, infinities, signed zeros, and the extremes among them.
  tiny,      ///< Subnormals and the smallest normal numbers.
};

const std::vector<DType>& numeric_dtypes();
/// The numeric dtypes, and opaque ones with and without a label.
const std::vector<DType>& all_dtypes();

Tensor random_tensor(Random& random, DType dtype, const Shape& shape,
                     Values values = Values::moderate);

}  // namespace shardwise::test
