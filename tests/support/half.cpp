#include "support/half.hpp"

#include <algorithm>
#include <cmath>

namespace shardwise::test {

float HalfFormat::decode(std::uint16_t bits) const {
  const int magnitude = bits & 0x7fff;
  if (magnitude > infinity()) return NAN;
  const int exponent = magnitude >> fraction_bits;
  const int one = 1 << fraction_bits;
  const int significand = magnitude % one + (exponent > 0 ? one : 0);
  const double value = magnitude == infinity()
                           ? INFINITY
                           : std::ldexp(significand, std::max(exponent, 1) - bias - fraction_bits);
  return static_cast<float>(bits == magnitude ? value : -value);
}

std::uint16_t HalfFormat::encode(float value) const {
  if (std::isnan(value)) return infinity() | 1 << (fraction_bits - 1);
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isinf(value)) return sign | infinity();
  if (value == 0) return sign;
  const double magnitude = std::fabs(value);
  const int exponent = std::max(std::ilogb(magnitude), 1 - bias);
  const int units = static_cast<int>(std::rint(std::ldexp(magnitude, fraction_bits - exponent)));
  // A significand that rounds up to 2 carries into the exponent, and from there into infinity.
  return sign | std::min<int>(((exponent + bias - 1) << fraction_bits) + units, infinity());
}

}  // namespace shardwise::test
