// The last step of a floating sum: divides a mean, rounds to the dtype, and writes the result.
#pragma once

#include "core/region.hpp"
#include "kernels/sum_loops.hpp"

namespace shardwise::kernels {

/// It needs the standard floating-point mode.
class SumWriter {
 public:
  /// For a sum, `divisor` is 1.
  SumWriter(const View& result, std::int64_t divisor);

  /// What a tree adds in: float32 for the 16-bit floats, else the dtype or its component.
  [[nodiscard]] DType accumulator() const;
  /// How an exact sum must be rounded to float64, so that `write_exact` rounds it only once.
  [[nodiscard]] Rounding exact_rounding() const;

  // These write `count` values from value `first` on, and spoil `sums`.

  void write_accumulated(std::int64_t first, std::byte* sums, std::int64_t count) const;
  void write_exact(std::int64_t first, double* sums, std::int64_t count) const;

 private:
  Region result_;
  DType component_;
  std::int64_t divisor_;
};

}  // namespace shardwise::kernels
