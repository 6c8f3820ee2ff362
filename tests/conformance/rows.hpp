// The oracle's moves and left folds, for the tests of routes, reshards and halos.
#pragma once

#include <functional>

#include "conformance/suite.hpp"

namespace shardwise::test {

/// The dtype, shape and elements of a tensor in an array of their own.
Array array_of(const Tensor& tensor);

/// `shape` with another extent on axis 0.
Shape with_rows(Shape shape, std::int64_t rows);
Tensor take_rows(const Tensor& tensor, const Sizes& rows);
/// The elements at these row-major indices.
Tensor take_elements(const Tensor& tensor, const Sizes& indices, const Shape& shape);

/// Starts from a copy of the first term. Halves are rounded once, unless `precision` is native.
Tensor fold_left(std::vector<Tensor> terms, Op op, Precision precision);

/// Ends the test if there are faults: one wrong case says enough.
void require_none(const std::string& faults, const std::string& where);

/// Runs `body` with a Random that is the same on all ranks and one that is this rank's own.
void for_each_seed(const Group& group, int quick_count,
                   const std::function<void(Random& common, Random& own)>& body);

}  // namespace shardwise::test
