// The parts of the public array types that need memory or kernels.
#include "shardwise/array.hpp"

#include "core/checks.hpp"
#include "core/overlap.hpp"
#include "kernels/copy.hpp"
#include "memory/pages.hpp"

namespace shardwise {

void View::read(DType dtype, void* into, std::int64_t count) const {
  require_array(*this, "the array");
  if (!holds(*this, dtype)) reject("the array is ", *this, ", not ", dtype);
  if (size() != count) reject("the array is ", *this, ", not a single element");
  kernels::copy(Region(into, nbytes_), Region(*this));
}

Array Array::empty(const Shape& shape, DType dtype) {
  std::shared_ptr<void> memory = memory::allocate_private(require_bytes(shape, dtype));
  const MutableView view(memory.get(), dtype, shape);
  return Array(view, std::move(memory));
}

Array Array::zeros(const Shape& shape, DType dtype) {
  Array array = empty(shape, dtype);
  std::memset(array.data(), 0, array.nbytes());
  return array;
}

Array Array::copy_of(const View& source) {
  require_array(source, "the source");
  Array array = empty(source.shape(), source.dtype());
  kernels::copy(Region(array), Region(source));
  return array;
}

void copy(const View& from, const MutableView& to) {
  require_array(from, "the source");
  require_writable(to, "the destination");
  if (from.dtype() != to.dtype() || from.shape() != to.shape()) {
    reject("cannot copy ", from, " to ", to);
  }
  if (may_overlap(from, to)) {
    kernels::copy(Region(to), Region(Array::copy_of(from)));
  } else {
    kernels::copy(Region(to), Region(from));
  }
}

}  // namespace shardwise
