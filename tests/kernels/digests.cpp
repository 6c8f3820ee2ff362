#include "kernels/digests.hpp"

#include <cstring>
#include <iostream>

namespace shardwise::test {
namespace {

int fraction_bits(DType real) {
  if (real == DType::bfloat16) return 7;
  if (real == DType::float16) return 10;
  return real == DType::float32 ? 23 : 52;
}

std::uint64_t draw_real(Random& random, DType real, Mix mix) {
  const int width = 8 * static_cast<int>(real.itemsize()), shift = fraction_bits(real);
  const std::int64_t top = (std::int64_t{1} << (width - 1 - shift)) - 1, one = top / 2;
  const std::uint64_t full = (std::uint64_t{1} << shift) - 1;
  std::uint64_t fraction = random.bits() & full;
  // Short fractions make ties.
  if (random.one_in(4)) fraction &= full << random.below(shift);
  std::int64_t exponent = random.between(one - 4, one + 4);
  if (mix == Mix::tiny) exponent = random.between(0, 2);
  if (mix == Mix::finite) exponent = random.between(0, top - 1);
  if (mix == Mix::special && random.one_in(2)) {
    exponent = random.pick(std::array<std::int64_t, 4>{0, one, top - 1, top});
    fraction = random.pick(std::array<std::uint64_t, 5>{0, 0, 1, full, fraction});
  }
  return (random.bits() & 1) << (width - 1) | static_cast<std::uint64_t>(exponent) << shift |
         fraction;
}

std::uint64_t draw_integer(Random& random, DType dtype) {
  const std::uint64_t sign = std::uint64_t{1} << (8 * dtype.itemsize() - 1);
  if (dtype == DType::boolean && random.one_in(2)) return 0;
  if (!random.one_in(4)) return random.bits();
  return random.pick(std::array<std::uint64_t, 5>{0, 1, sign - 1, sign, ~std::uint64_t{0}});
}

}  // namespace

Bytes draw(Random& random, DType dtype, std::int64_t count, Mix mix) {
  const DType part = component_of(dtype);
  Bytes bytes(count * dtype.itemsize());
  for (std::size_t at = 0; at < bytes.size(); at += part.itemsize()) {
    const std::uint64_t bits =
        is_real(part) ? draw_real(random, part, mix) : draw_integer(random, part);
    std::memcpy(&bytes[at], &bits, part.itemsize());
  }
  return bytes;
}

Line::~Line() { std::cout << name_ << ": " << std::hex << digest_.value() << '\n'; }

void Line::add(const void* data, std::size_t bytes) {
  for (const std::byte byte : std::span(static_cast<const std::byte*>(data), bytes))
    digest_ << byte;
}

}  // namespace shardwise::test
