// 16-bit floats by their definition, with none of the library's bit tricks.
#pragma once

#include <cstdint>

namespace shardwise::test {

struct HalfFormat {
  int fraction_bits;
  int bias;

  [[nodiscard]] std::uint16_t infinity() const { return (2 * bias + 1) << fraction_bits; }
  [[nodiscard]] float decode(std::uint16_t bits) const;
  /// Rounds to nearest even. Every NaN becomes the canonical one.
  [[nodiscard]] std::uint16_t encode(float value) const;
};

inline constexpr HalfFormat float16_format{10, 15};
inline constexpr HalfFormat bfloat16_format{7, 127};

}  // namespace shardwise::test
