// What the methods of the global sums share.
#pragma once

#include <stdexcept>

#include "collectives/collectives.hpp"
#include "kernels/sum_writer.hpp"
#include "kernels/terms.hpp"

namespace shardwise::detail {

/// Hands out the memory that the group keeps from call to call.
class SumScratch {
 public:
  /// Room for `bytes` of buffers, and for a copy of `x` if `out` may overlap it.
  SumScratch(Call& call, std::int64_t bytes, const View& x, const View& out);

  /// `x`, or that copy.
  [[nodiscard]] const View& input() const { return input_; }

  /// Uninitialised.
  template <class T = std::byte>
  T* take(std::int64_t count) {
    const std::int64_t bytes = (count * std::int64_t{sizeof(T)} + 63) / 64 * 64;
    if (bytes > end_ - next_) throw std::logic_error("a sum's buffers exceed its scratch memory");
    return reinterpret_cast<T*>(std::exchange(next_, next_ + bytes));
  }

 private:
  View input_;
  std::byte *next_, *end_;
};

/// After a vote with each rank's extent as its note: their ranges, laid end to end.
std::span<const Range> join_extents(Call& call, const char* what);

/// One rank's share in a call that all ranks have agreed on. There are terms, and columns.
struct Summation {
  Call& call;
  std::span<const Range> rows;  ///< By rank: the global indices of its terms.
  kernels::Terms& terms;
  SumScratch& scratch;
  kernels::SumWriter writer;
};

/// The scratch memory that either method needs on this many ranks.
std::int64_t summation_bytes(int ranks);

void sum_exactly(const Summation& sum);
void sum_in_tree(const Summation& sum);

/// Whether the order of the terms could change the result.
inline bool is_rounded(DType dtype, Op op) {
  return op != Op::min && op != Op::max && is_real(component_of(dtype));
}

/// For arrays on a GPU, by the tree method. There are columns, and terms if the result is rounded.
void reduce_on_gpu(Call& call, std::span<const Range> rows, const View& x, std::optional<int> axis,
                   Op op, const View& result);

/// Brings together the few rows of partial sums that each rank has for a batch of columns. Every
/// rank merges all of a small batch; of a large one, each merges a share and hands out the result.
class PartialExchange {
 public:
  /// A run of terms has at most two maximal subtrees of each size.
  static constexpr std::int64_t max_rows = 128;

  /// Rank r has `row_counts[r]` rows, with `element_bytes` in each column.
  PartialExchange(const Summation& sum, std::span<const std::int64_t> row_counts,
                  std::int64_t element_bytes);

  /// The most columns in a batch.
  [[nodiscard]] std::int64_t batch() const { return batch_; }
  /// Where this rank puts its rows, without gaps.
  [[nodiscard]] std::byte* own() const { return own_; }

  /// `merge(rows, columns, out)` makes one row of all ranks' rows, which lie in rank order without
  /// gaps. Returns that row for the whole batch.
  template <class Merge>
  std::byte* combine(std::int64_t columns, Merge merge) {
    const bool shared = is_shared(columns);
    const Range share = collect(columns, shared);
    if (share.size() > 0) merge(all_, share.size(), merged_ + share.begin * element_bytes_);
    if (shared) hand_out(columns);
    return merged_;
  }

 private:
  [[nodiscard]] bool is_shared(std::int64_t columns) const;
  Range collect(std::int64_t columns, bool shared);
  void hand_out(std::int64_t columns);

  Call& call_;
  std::span<const std::int64_t> row_counts_;
  std::int64_t element_bytes_, total_rows_ = 0, batch_;
  std::byte *own_, *all_, *merged_;
};

}  // namespace shardwise::detail
