#include "collectives/detour.hpp"

#include "collectives/place.hpp"

namespace shardwise::detail {

Detour::Detour(const Errand& given) : errand(given) {
  if (given.x != nullptr) {
    device_ = given.x->device();
    errand.x = &(x_ = in_host_memory(*given.x, "x", given.stream));
  }
  if (given.options == nullptr) return;
  errand.options = &(options_ = *given.options);
  out_ = options_.out;
  if (is_gpu(out_.device())) options_.out = Array::empty(out_.shape(), out_.dtype());
}

Array Detour::arrive(const Array& received) const {
  if (!received) return {};
  if (!out_) return Array::copy_of(received, device_, errand.stream);
  if (is_gpu(out_.device())) copy(received, out_, errand.stream);
  return out_;
}

}  // namespace shardwise::detail
