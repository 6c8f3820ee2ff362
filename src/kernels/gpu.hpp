// What a GPU does for one rank, without a vendor's types. The CUDA part implements it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "core/region.hpp"
#include "kernels/combine.hpp"

namespace shardwise::kernels {

/// The arithmetic of a reduction, or of a stage of one. Values come `from` and go `to` the
/// reduction's dtype or its accumulator; they are combined as the reduction says.
struct Stage {
  /// The whole reduction of `count` contributions.
  Stage(const Reduction& whole, std::int64_t count)
      : reduction(whole),
        from(whole.dtype),
        to(whole.dtype),
        divisor(whole.op == Op::mean ? count : 0) {}
  /// A stage that doesn't divide.
  Stage(const Reduction& whole, DType from_dtype, DType to_dtype)
      : reduction(whole), from(from_dtype), to(to_dtype) {}

  Reduction reduction;
  DType from, to;
  std::int64_t divisor = 0;  ///< Of a mean; 0 for none.
};

/// Rows that fold into rows: row r takes `values[sources[i]]` for i from `begins[r]` up to
/// `begins[r + 1]`, from left to right. All of it is in the GPU's memory, without gaps.
struct RowFold {
  const std::int64_t *begins, *sources;
  const std::byte* values;
  std::byte* results;
  std::int64_t rows, row_bytes;
};

/// Memory on a GPU that outlasts the call that made it. It is freed after its last use.
class Resident {
 public:
  virtual ~Resident() = default;
};

/// A place in a stream.
class Fence {
 public:
  virtual ~Fence() = default;
  [[nodiscard]] virtual bool is_reached() const = 0;
};

/// One stream of one GPU, which is the thread's current one while this lives. Work is put on the
/// stream in the order asked for, and only `download` waits. Failures throw ResourceError.
class Queue {
 public:
  Queue(Device gpu, Stream given) : device(gpu), stream(given) {}
  virtual ~Queue() = default;
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;

  const Device device;
  const Stream stream;

  /// Throws ArgumentError unless the view's memory is really on this GPU.
  virtual void require_own(const View& view, const char* name) const = 0;

  /// Freed on the stream when the last owner drops it.
  virtual std::shared_ptr<void> allocate(std::int64_t bytes) = 0;
  /// Freed on the stream when the queue ends.
  virtual std::byte* scratch(std::int64_t bytes) = 0;

  virtual void upload(std::byte* to, const void* from, std::int64_t bytes) = 0;
  virtual void download(void* to, const std::byte* from, std::int64_t bytes) = 0;
  virtual std::shared_ptr<Resident> keep(std::span<const std::int64_t> numbers) = 0;
  /// Its numbers, for work on this queue.
  virtual const std::int64_t* use(const std::shared_ptr<Resident>& resident) = 0;

  virtual std::unique_ptr<Fence> fence() = 0;
  /// Later work waits for a fence, which may be in another stream.
  virtual void follow(const Fence& fence) = 0;

  /// As the CPU's kernels of these names. Row indices must be in the GPU's memory.
  virtual void copy(const Region& to, const Region& from) = 0;
  /// `itemsize` divides 16.
  virtual void fill(const Region& to, const std::byte* element, std::int64_t itemsize) = 0;
  /// As Combiner, on `count` elements of each buffer.
  virtual void combine(const Stage& stage, Combiner::Inputs inputs, Combiner::Outputs outputs,
                       std::int64_t count) = 0;
  /// The fixed tree over one or more `rows` of `count` elements, without gaps.
  virtual void combine_rows(const Stage& stage, const std::byte* values, std::int64_t rows,
                            std::int64_t count, std::byte* result) = 0;
  /// A mean divides by the row's own count. A row that takes nothing is not written.
  virtual void fold_rows(const Reduction& reduction, const RowFold& fold) = 0;

  void fill_identity(const Region& to, DType dtype, Op op) {
    const bool is_record = dtype.code() == DType::Code::opaque;
    fill(to, identity(dtype, op).data(), is_record ? 1 : dtype.itemsize());
  }

  /// The region's bytes in row-major order: in place if they lie so, else copied to scratch memory.
  const std::byte* packed(const Region& region) {
    if (region.contiguous()) return region.data;
    std::byte* const memory = scratch(region.bytes);
    copy(Region(memory, region.bytes), region);
    return memory;
  }

  /// Where to put the region's bytes in row-major order, for `settle` to bring them home.
  std::byte* room_for(const Region& region) {
    return region.contiguous() ? region.data : scratch(region.bytes);
  }
  void settle(const Region& region, const std::byte* room) {
    if (room != region.data) copy(region, Region(room, region.bytes));
  }
};

}  // namespace shardwise::kernels
