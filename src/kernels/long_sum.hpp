// A fixed-point number wide enough for any sum of float64 terms.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/sum_loops.hpp"

namespace shardwise::kernels {

/// All of it is int64, and once `carry` has run, adding two of them word by word gives their sum.
/// So ranks combine theirs with an ordinary fold. It needs the standard floating-point mode.
class LongSum {
 public:
  void add(double term);
  /// Splits blocks of float64 terms with vector instructions, and adds only what is left one by
  /// one.
  void add(const std::byte* terms, std::int64_t count);
  void carry();

  /// With IEEE's infinities and NaN. It is -0 if every term was, or there was none.
  [[nodiscard]] double round(Rounding rounding) const;
  /// The sum as a pair, in the form that `SumLoops::add_to_pairs` keeps.
  void to_pair(double& high, double& low) const;

 private:
  // Digits have 32 bits, and so room for carries. float64 spans 2098 bits, and 2^63 terms add 63.
  static constexpr int digit_count = 68;

  /// Adds units * 2^(bit - 1074).
  void add_units(std::int64_t units, int bit);
  void add_block(const std::byte* terms, std::int64_t count);
  [[nodiscard]] double round_magnitude(Rounding rounding) const;

  std::array<std::int64_t, digit_count> digits_ = {};
  std::int64_t additions_ = 0;  // Since the last carry.
  // Each is nonzero once there has been such a term.
  std::int64_t nan_ = 0, plus_infinity_ = 0, minus_infinity_ = 0, not_minus_zero_ = 0;
};

}  // namespace shardwise::kernels
