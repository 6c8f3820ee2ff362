// The inner loops of the global sums, as each ISA's table holds them. No address need be aligned.
#pragma once

#include <cstddef>
#include <cstdint>

namespace shardwise::kernels {

/// Rows of `width` adjacent values, `stride` bytes apart.
struct Tile {
  const std::byte* data;
  std::int64_t stride, rows, width;
};

/// The most terms whose parts, of 52 bits each, are added in one 64-bit integer.
inline constexpr std::int64_t max_split_terms = 1024;

/// The leading 104 bits of a block's terms, summed as two integers. Each integer counts units of
/// 2^(bit - 1074).
struct Split {
  enum class Rest : std::uint8_t {
    none,     ///< The integers are the whole sum.
    written,  ///< What is left of each term was written out.
    all,      ///< Nothing was done: a term is close to overflow, or not finite.
  };

  std::int64_t high, low;
  int high_bit, low_bit;
  Rest rest;
};

/// Rounding to odd sets the last bit of an inexact result. Rounding that to a type with at least
/// two bits fewer gives what one rounding would have.
enum class Rounding : bool { nearest, odd };

/// The tree over a power of two of rows. `spare` has room for half of the tile.
using TreeLoop = void (*)(Tile tile, std::byte* out, std::byte* spare);
/// Divides in place, and makes NaNs canonical.
using MeanLoop = void (*)(std::byte* values, std::int64_t count, std::int64_t divisor);

struct SumLoops {
  /// On float64 terms, which may be at `rest`.
  Split (*split)(const std::byte* terms, std::int64_t count, double* rest);
  /// Adds each column of float64 to a pair, whose sum high + low is exact. Once two numbers cannot
  /// hold it, low is NaN. A low of zero is -0, which changes no sum that it is added to.
  void (*add_to_pairs)(Tile tile, double* high, double* low);
  /// high += low, rounded once.
  void (*round_pairs)(double* high, const double* low, std::int64_t count, Rounding rounding);
  void (*widen_float32)(const std::byte* in, std::byte* out, std::int64_t count);
  void (*narrow_float64)(const double* in, float* out, std::int64_t count, Rounding rounding);
  TreeLoop tree_float32, tree_float64;
  MeanLoop mean_float32, mean_float64;
};

}  // namespace shardwise::kernels
