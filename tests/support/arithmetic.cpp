#include "support/arithmetic.hpp"

#include <cmath>
#include <cstring>
#include <limits>
#include <stdexcept>

#include "support/half.hpp"

namespace shardwise::test {
namespace {

using Code = DType::Code;

template <class T>
T read_as(const unsigned char* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void write_as(unsigned char* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

// Each kind of number below loads an element into a working value, combines two, and stores one.

/// Works on 64 bits and drops the high ones at the end. Bool is an unsigned integer of one bit.
struct Integer {
  int bits;
  bool is_signed;

  [[nodiscard]] std::uint64_t mask() const { return ~0ULL >> (64 - bits); }
  /// Flipping this bit turns the order of the values into that of unsigned ones.
  [[nodiscard]] std::uint64_t sign() const { return is_signed ? 1ULL << (bits - 1) : 0; }

  std::uint64_t load(const unsigned char* from) const {
    std::uint64_t value = 0;
    std::memcpy(&value, from, (bits + 7) / 8);
    return value;
  }
  void store(unsigned char* to, std::uint64_t value) const {
    value &= mask();
    std::memcpy(to, &value, (bits + 7) / 8);
  }
  [[nodiscard]] std::uint64_t combine(Op op, std::uint64_t a, std::uint64_t b) const {
    if (op == Op::sum) return bits == 1 ? a | b : a + b;
    if (op == Op::prod) return a * b;
    if (op == Op::bit_and) return a & b;
    if (op == Op::bit_or) return a | b;
    if (op == Op::bit_xor) return a ^ b;
    return ((a ^ sign()) < (b ^ sign())) == (op == Op::min) ? a : b;
  }
  static std::uint64_t divide(std::uint64_t, int) { throw std::logic_error("mean of integers"); }
  [[nodiscard]] std::uint64_t identity(Op op) const {
    if (op == Op::min) return mask() ^ sign();
    if (op == Op::max) return sign();
    if (op == Op::bit_and) return mask();
    return op == Op::prod ? 1 : 0;
  }
};

template <class T>
struct Real {
  static T load(const unsigned char* from) { return read_as<T>(from); }
  static void store(unsigned char* to, T value) {
    write_as(to, std::isnan(value) ? std::numeric_limits<T>::quiet_NaN() : value);
  }
  static T combine(Op op, T a, T b) {
    if (op == Op::sum || op == Op::mean) return a + b;
    if (op == Op::prod) return a * b;
    if (std::isnan(a) || std::isnan(b)) return NAN;
    const bool a_is_less = a == b ? std::signbit(a) : a < b;
    return a_is_less == (op == Op::min) ? a : b;
  }
  static T divide(T sum, int count) { return sum / static_cast<T>(count); }
  static T identity(Op op) {
    if (op == Op::min) return INFINITY;
    if (op == Op::max) return -INFINITY;
    return op == Op::prod ? 1 : 0;
  }
};

struct Half : Real<float> {
  HalfFormat format;
  Precision precision;

  float load(const unsigned char* from) const {
    return format.decode(read_as<std::uint16_t>(from));
  }
  void store(unsigned char* to, float value) const { write_as(to, format.encode(value)); }
  [[nodiscard]] float combine(Op op, float a, float b) const {
    const float value = Real::combine(op, a, b);
    return precision == Precision::native ? format.decode(format.encode(value)) : value;
  }
};

template <class T>
struct Complex {
  struct Value {
    T re, im;
  };

  static Value load(const unsigned char* from) { return read_as<Value>(from); }
  static void store(unsigned char* to, Value value) {
    Real<T>::store(to, value.re);
    Real<T>::store(to + sizeof(T), value.im);
  }
  static Value combine(Op op, Value a, Value b) {
    if (op != Op::prod) return {a.re + b.re, a.im + b.im};
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }
  static Value divide(Value sum, int count) {
    return {Real<T>::divide(sum.re, count), Real<T>::divide(sum.im, count)};
  }
  static Value identity(Op op) { return {Real<T>::identity(op), 0}; }
};

template <class Visitor>
void with_number(DType dtype, Precision precision, Visitor visit) {
  if (dtype == DType::float16 || dtype == DType::bfloat16) {
    return visit(Half{{}, dtype == DType::float16 ? float16_format : bfloat16_format, precision});
  }
  if (dtype == DType::float32) return visit(Real<float>{});
  if (dtype == DType::float64) return visit(Real<double>{});
  if (dtype == DType::complex64) return visit(Complex<float>{});
  if (dtype == DType::complex128) return visit(Complex<double>{});
  const int bits = dtype == DType::boolean ? 1 : static_cast<int>(8 * dtype.itemsize());
  visit(Integer{bits, dtype.code() >= Code::int8 && dtype.code() <= Code::int64});
}

/// The bytes after which all the parts repeat.
std::int64_t common_period(std::span<const Tensor> parts) {
  for (const Tensor& part : parts) {
    if (part.pattern.size() != parts[0].pattern.size()) return part.nbytes();
  }
  return std::ssize(parts[0].pattern);
}

}  // namespace

std::vector<Op> ops_for(DType dtype) {
  if (dtype.code() == Code::opaque) return {};
  if (dtype.code() >= Code::complex64) return {Op::sum, Op::prod, Op::mean};
  if (dtype.code() >= Code::float16) return {Op::sum, Op::prod, Op::min, Op::max, Op::mean};
  return {Op::sum, Op::prod, Op::min, Op::max, Op::bit_and, Op::bit_or, Op::bit_xor};
}

Tensor reduce_tree(std::span<const Tensor> parts, Op op, Precision precision) {
  if (parts.size() == 1 && op != Op::mean) return parts[0];
  const int count = static_cast<int>(parts.size());
  Tensor result{parts[0].dtype, parts[0].shape, Bytes(common_period(parts))};
  with_number(result.dtype, precision, [&](auto number) {
    std::vector<decltype(number.identity(op))> level(count);
    for (std::size_t at = 0; at < result.pattern.size(); at += result.dtype.itemsize()) {
      for (int rank = 0; rank < count; ++rank) {
        level[rank] = number.load(&parts[rank].pattern[at % parts[rank].pattern.size()]);
      }
      for (int width = count; width > 1; width = (width + 1) / 2) {
        for (int i = 0; i < width; i += 2) {
          level[i / 2] = i + 1 < width ? number.combine(op, level[i], level[i + 1]) : level[i];
        }
      }
      number.store(&result.pattern[at], op == Op::mean ? number.divide(level[0], count) : level[0]);
    }
  });
  return result;
}

Tensor identity(DType dtype, const Shape& shape, Op op) {
  Tensor result{dtype, shape, Bytes(dtype.itemsize())};
  with_number(dtype, Precision::wide,
              [&](auto number) { number.store(result.pattern.data(), number.identity(op)); });
  return result;
}

}  // namespace shardwise::test
