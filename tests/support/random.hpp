// Seeded random numbers that are the same on every rank and with every standard library.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <iterator>
#include <string_view>

namespace shardwise::test {

/// SplitMix64.
class Random {
 public:
  /// The streams of one seed are unrelated, so that each rank can have its own.
  explicit Random(std::uint64_t seed, std::uint64_t stream = 0) : state_(seed) {
    state_ = bits() ^ stream;
    state_ = bits();
  }

  std::uint64_t bits() {
    std::uint64_t z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  }

  /// Both ends are included.
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(bits() % static_cast<std::uint64_t>(high - low + 1));
  }
  int below(int count) { return static_cast<int>(between(0, count - 1)); }
  bool one_in(int count) { return below(count) == 0; }

  template <class Range>
  auto pick(const Range& choices) {
    return choices[bits() % std::size(choices)];
  }

 private:
  std::uint64_t state_;
};

/// Whether SHARDWISE_TEST_LONG=1 asks for more seeds and for the multi-GiB tests.
inline bool long_run() {
  const char* value = std::getenv("SHARDWISE_TEST_LONG");
  return value != nullptr && std::string_view(value) == "1";
}

/// How many seeds to try, given the number for a quick run. A sanitizer makes each far slower.
inline int seed_count(int quick) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  quick = (quick + 9) / 10;
#endif
  return long_run() ? 10 * quick : quick;
}

}  // namespace shardwise::test
