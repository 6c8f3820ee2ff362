#include "support/values.hpp"

#include <cstring>

namespace shardwise::test {
namespace {

// A prime, so that no chunk, slot or part of a large array is likely to be a whole number of them.
constexpr std::int64_t period_elements = 509;

struct FloatFormat {
  int bytes = 0;  // 0 if the dtype is not made of floats.
  int fraction_bits = 0;
};

FloatFormat float_format(DType dtype) {
  if (dtype == DType::float16) return {2, 10};
  if (dtype == DType::bfloat16) return {2, 7};
  if (dtype == DType::float32 || dtype == DType::complex64) return {4, 23};
  if (dtype == DType::float64 || dtype == DType::complex128) return {8, 52};
  return {};
}

std::uint64_t random_float(Random& random, FloatFormat format, Values values) {
  const int sign_bit = 8 * format.bytes - 1;
  const std::int64_t top = (1 << (sign_bit - format.fraction_bits)) - 1;
  std::uint64_t fraction = random.bits() >> (64 - format.fraction_bits);
  std::uint64_t exponent = top / 2 + random.between(-4, 4);
  if (values == Values::tiny) exponent = random.below(2);
  if (values == Values::special && !random.one_in(3)) {
    exponent = random.pick(std::array<std::int64_t, 6>{0, 0, 0, 1, top - 1, top});
    if (!random.one_in(3)) fraction = 0;
  }
  return (random.bits() & 1) << sign_bit | exponent << format.fraction_bits | fraction;
}

}  // namespace

const std::vector<DType>& numeric_dtypes() {
  static const std::vector<DType> dtypes = {
      DType::boolean,  DType::int8,    DType::int16,   DType::int32,     DType::int64,
      DType::uint8,    DType::uint16,  DType::uint32,  DType::uint64,    DType::float16,
      DType::bfloat16, DType::float32, DType::float64, DType::complex64, DType::complex128};
  return dtypes;
}

const std::vector<DType>& all_dtypes() {
  static const std::vector<DType> dtypes = [] {
    std::vector<DType> all = numeric_dtypes();
    all.insert(all.end(), {DType::opaque(3), DType::opaque(8), DType::opaque(100),
                           DType::opaque(1, "float8_e5m2"), DType::opaque(24, "atom")});
    return all;
  }();
  return dtypes;
}

Tensor random_tensor(Random& random, DType dtype, const Shape& shape, Values values) {
  Tensor tensor{dtype, shape, Bytes(std::min(product(shape), period_elements) * dtype.itemsize())};
  const FloatFormat format = float_format(dtype);
  if (format.bytes == 0) {
    const unsigned mask = dtype == DType::boolean ? 1 : 0xff;
    for (unsigned char& byte : tensor.pattern) byte = random.bits() & mask;
    return tensor;
  }
  for (std::size_t at = 0; at < tensor.pattern.size(); at += format.bytes) {
    const std::uint64_t bits = random_float(random, format, values);
    std::memcpy(&tensor.pattern[at], &bits, format.bytes);
  }
  return tensor;
}

}  // namespace shardwise::test
