// The oracle's arrays. They take only the vocabulary (Shape, DType) from the library.
#pragma once

#include <cstdint>
#include <shardwise/dtype.hpp>
#include <shardwise/shape.hpp>
#include <vector>

namespace shardwise::test {

using Bytes = std::vector<unsigned char>;
using Sizes = std::vector<std::int64_t>;

/// The product of the extents of axes `first` to `last - 1`.
std::int64_t product(const Shape& shape, int first = 0, int last = max_ndim);

/// Row-major elements. `pattern` repeats as often as the shape needs, which lets every rank hold
/// every other rank's large input, and reduce them all, at little cost.
struct Tensor {
  DType dtype;
  Shape shape;
  Bytes pattern;
  int constant_axis = -1;  ///< An axis along which nothing changes, so that its stride may be 0.

  [[nodiscard]] bool absent() const { return dtype.itemsize() == 0; }
  [[nodiscard]] std::int64_t nbytes() const { return product(shape) * dtype.itemsize(); }
  void read(std::int64_t offset, std::int64_t count, unsigned char* into) const;
  [[nodiscard]] Bytes bytes() const;
};

Tensor slice(const Tensor& whole, int axis, std::int64_t begin, std::int64_t end);
Tensor concatenate(const std::vector<Tensor>& parts, int axis);

}  // namespace shardwise::test
