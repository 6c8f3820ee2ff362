// Exact sums whose terms arrive in any order, mixed with those of other sums.
#pragma once

#include <cstdint>

#include "kernels/long_sum.hpp"
#include "kernels/two_sum.hpp"

namespace shardwise::kernels {

/// Each sum is a pair of float64, and borrows a long accumulator once that cannot hold it. If none
/// is free, the sum waits for another pass over the terms. It is large: put it in scratch memory.
class ScatteredSums {
 public:
  static constexpr std::int64_t capacity = 32'768;

  /// Starts `count` sums at +0.
  void start(std::int64_t count);

  void add(std::int64_t sum, double term) {
    double high = pairs_[sum].high, low = pairs_[sum].low;
    if (add_to_pair(high, low, term)) {
      pairs_[sum] = {high, low};
    } else {
      add_long(sum, term);
    }
  }

  /// Ends a pass, and returns whether all terms must be added once more.
  bool end_pass(Rounding rounding);
  /// Once no pass is needed.
  double* results() { return highs_.data(); }

 private:
  static constexpr std::int16_t max_long_sums = 4096;
  // A state is one of these, or the number of a long accumulator. But for `paired`, low is NaN.
  enum : std::int16_t { paired = -1, waiting = -2, finished = -3 };

  struct Pair {
    double high, low;
  };
  // Left uninitialised until it is lent.
  union Slot {
    Slot() {}  // NOLINT(modernize-use-equals-default)
    LongSum sum;
  };

  void add_long(std::int64_t sum, double term);

  std::int64_t count_;
  std::int16_t lent_;
  bool first_pass_;
  std::array<Pair, capacity> pairs_;
  std::array<std::int16_t, capacity> states_;
  std::array<double, capacity> highs_, lows_;
  std::array<Slot, max_long_sums> slots_;
};

}  // namespace shardwise::kernels
