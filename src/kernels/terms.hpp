// An array of any strides, read as the terms of some sums.
#pragma once

#include <optional>

#include "core/dtypes.hpp"
#include "core/region.hpp"
#include "kernels/sum_loops.hpp"

namespace shardwise::kernels {

/// A matrix with a column for each sum, and a row for each index of the summed axis. Its *values*
/// are the elements, or for a complex dtype their components.
class Terms {
 public:
  /// The most values in a tile, and in one row of it.
  static constexpr std::int64_t max_values = 8192, max_width = 1024;
  static constexpr std::int64_t buffer_bytes = 2 * max_values * 8;

  /// Without an axis, there is one column of all elements. `buffer` has `buffer_bytes`.
  Terms(const View& x, std::optional<int> axis, std::byte* buffer);

  [[nodiscard]] std::int64_t rows() const { return rows_; }
  [[nodiscard]] std::int64_t columns() const { return columns_; }
  /// The values in an element.
  [[nodiscard]] int components() const { return components_; }
  /// Whether lines are quicker to read than tiles, if each must have `min_rows` to pay.
  [[nodiscard]] bool prefers_lines(std::int64_t min_rows) const;
  /// Whether lines of dtype `as` need no buffer, and so may be of any length.
  [[nodiscard]] bool has_lines_in_place(DType as) const {
    return first_column_.contiguous() && component_of(dtype_) == as;
  }

  // These give values of dtype `as`, which is their own or a wider float. They are in place if they
  // can be, and otherwise in the buffer until the next call.

  /// Some rows of one column, with no gaps.
  Tile line(Range rows, std::int64_t column, DType as);
  Tile tile(Range rows, Range columns, DType as);

  /// Copies some elements of one row.
  void copy_row(std::byte* to, std::int64_t row, Range columns) const;

 private:
  Tile widened(Tile tile, DType as);

  DType dtype_;
  int components_;
  std::int64_t rows_, columns_ = 1, row_stride_ = 0;
  Shape row_shape_;
  Strides row_strides_;
  Region first_row_, first_column_;
  std::byte* buffer_;
};

/// Calls `visit(piece)` for each piece of `range`, of `step` indices but for the last.
template <class Visit>
void in_steps(Range range, std::int64_t step, Visit visit) {
  for (std::int64_t begin = range.begin; begin < range.end; begin += step) {
    visit(Range{begin, std::min(begin + step, range.end)});
  }
}

}  // namespace shardwise::kernels
