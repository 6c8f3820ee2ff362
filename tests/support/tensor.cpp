#include "support/tensor.hpp"

#include <algorithm>
#include <cstring>

namespace shardwise::test {

std::int64_t product(const Shape& shape, int first, int last) {
  std::int64_t count = 1;
  for (int axis = first; axis < std::min(last, shape.size()); ++axis) count *= shape[axis];
  return count;
}

void Tensor::read(std::int64_t offset, std::int64_t count, unsigned char* into) const {
  while (count > 0) {
    offset %= std::ssize(pattern);
    const std::int64_t run = std::min(count, std::ssize(pattern) - offset);
    std::memcpy(into, pattern.data() + offset, run);
    into += run;
    offset += run;
    count -= run;
  }
}

Bytes Tensor::bytes() const {
  Bytes all(nbytes());
  read(0, nbytes(), all.data());
  return all;
}

Tensor slice(const Tensor& whole, int axis, std::int64_t begin, std::int64_t end) {
  Tensor part{whole.dtype, whole.shape, {}};
  part.shape[axis] = end - begin;
  part.pattern.resize(part.nbytes());
  const std::int64_t step = product(whole.shape, axis + 1) * whole.dtype.itemsize();
  const std::int64_t run = (end - begin) * step;
  for (std::int64_t row = 0, rows = product(whole.shape, 0, axis); row < rows; ++row) {
    whole.read((row * whole.shape[axis] + begin) * step, run, part.pattern.data() + row * run);
  }
  return part;
}

Tensor concatenate(const std::vector<Tensor>& parts, int axis) {
  Tensor whole{parts[0].dtype, parts[0].shape, {}};
  whole.shape[axis] = 0;
  for (const Tensor& part : parts) whole.shape[axis] += part.shape[axis];
  whole.pattern.resize(whole.nbytes());
  const std::int64_t step = product(whole.shape, axis + 1) * whole.dtype.itemsize();
  unsigned char* into = whole.pattern.data();
  for (std::int64_t row = 0, rows = product(whole.shape, 0, axis); row < rows; ++row) {
    for (const Tensor& part : parts) {
      const std::int64_t run = part.shape[axis] * step;
      part.read(row * run, run, into);
      into += run;
    }
  }
  return whole;
}

}  // namespace shardwise::test
