// Where one call's arrays are, and the local work that depends on it.
#pragma once

#include <optional>

#include "core/checks.hpp"
#include "memory/pages.hpp"
#include "shardwise/array.hpp"
#include "transport/gpu.hpp"

namespace shardwise::detail {

/// An argument that only the CPU reads: as it is, or a copy if it is on a GPU.
Input in_host_memory(const View& view, const char* name, Stream stream);

/// A call's arrays are all in host memory, or all on one GPU. The first one says which.
class Place {
 public:
  /// `bound` is the GPU that this rank uses in its group, once it has used one.
  explicit Place(const std::optional<Device>& bound) noexcept : bound_(bound) {}

  /// Set before the first array is named.
  Stream stream;

  /// These check an argument, and throw ArgumentError if it is bad or elsewhere.
  void read(const View& view, const char* name) {
    require_array(view, name);
    admit(view, name);
  }
  void write(const View& out, const char* name = "out") {
    require_writable(out, name);
    admit(out, name);
  }

  /// For a rank that learns from the root whether the call is on GPUs. If it has no array to say
  /// which, it takes that of `hint`, the bound one, or the thread's current one.
  void follow(bool on_gpu, const View& hint);

  /// Null in host memory.
  [[nodiscard]] kernels::Queue* gpu() const noexcept { return queue_.get(); }
  [[nodiscard]] Device device() const noexcept { return queue_ ? queue_->device : Device(); }

  /// `out` if there is one, which must fit; else a new array.
  [[nodiscard]] Array result(const Output& out, DType dtype, const Shape& shape) const;
  /// Memory until the call ends. In host memory it is `kept`, so that a warm call allocates
  /// nothing.
  [[nodiscard]] std::byte* scratch(memory::Scratch& kept, std::int64_t bytes) const {
    return queue_ ? queue_->scratch(bytes) : kept.get(bytes);
  }

  void copy(const Region& to, const Region& from) const {
    queue_ ? queue_->copy(to, from) : kernels::copy(to, from);
  }
  void fill_identity(const Region& to, DType dtype, Op op) const {
    queue_ ? queue_->fill_identity(to, dtype, op) : kernels::fill_identity(to, dtype, op);
  }

  /// For work that only the CPU does: `work(x, result)` gets them in host memory, and the call's
  /// rounds are there too until it returns.
  template <class Work>
  void through_host(const View& x, const Array& result, Work work) {
    if (!queue_) return work(x, result);
    const Input terms = in_host_memory(x, "x", stream);
    const Array sums = Array::empty(result.shape(), result.dtype());
    std::unique_ptr<kernels::Queue> queue = std::move(queue_);
    work(terms, sums);
    queue_ = std::move(queue);
    shardwise::copy(sums, result, stream);
  }

 private:
  void admit(const View& view, const char* name) {
    if (queue_ || is_gpu(view.device())) admit_gpu(view, name);
    if (first_ == nullptr) first_ = name;
  }
  void admit_gpu(const View& view, const char* name);

  const std::optional<Device>& bound_;
  const char* first_ = nullptr;  // The name of the first array.
  std::unique_ptr<kernels::Queue> queue_;
};

}  // namespace shardwise::detail
