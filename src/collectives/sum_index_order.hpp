// Sorts the rows of a `sum_by_index` by where they go.
#pragma once

#include "collectives/call.hpp"

namespace shardwise::detail {

/// Each owner's rows are summed one *window* of 2^window_bits rows at a time. This lists the rows
/// of values for each window of each owner, in the group's memory, at 8 bytes a row.
class IndexOrder {
 public:
  static constexpr int max_window_bits = 15;
  static constexpr std::int64_t max_rows = std::int64_t{1} << (63 - max_window_bits);

  /// `index` has one axis and an integer dtype. Throws ArgumentError on an entry that no rank owns.
  IndexOrder(Call& call, const View& index, std::span<const Range> owned, int window_bits);

  /// Of the rank that has most.
  [[nodiscard]] std::int64_t windows() const { return windows_; }
  [[nodiscard]] std::span<const std::int64_t> entries(int owner, std::int64_t window) const;

  /// An entry's row of values, and the row of its window that it is added to.
  static std::int64_t source(std::int64_t entry) { return entry >> max_window_bits; }
  static std::uint16_t target(std::int64_t entry) { return entry & ((1 << max_window_bits) - 1); }

 private:
  template <class Index>
  void sort(const View& index);

  std::span<const Range> owned_;
  int window_bits_;
  std::int64_t windows_ = 0;
  /// Each owner's first bucket, and the end of the last owner's; then where each bucket begins.
  std::vector<std::int64_t>& starts_;
  std::vector<std::int64_t>& entries_;
};

}  // namespace shardwise::detail
