// The oracle's reductions: serial, one element at a time, straight from the definitions.
#pragma once

#include <shardwise/op.hpp>
#include <span>

#include "support/tensor.hpp"

namespace shardwise::test {

/// The ops that are defined on a dtype.
std::vector<Op> ops_for(DType dtype);

/// Pairs neighbours, carries an odd one up, and repeats.
Tensor reduce_tree(std::span<const Tensor> parts, Op op, Precision precision);

/// What an exclusive scan gives rank 0.
Tensor identity(DType dtype, const Shape& shape, Op op);

}  // namespace shardwise::test
