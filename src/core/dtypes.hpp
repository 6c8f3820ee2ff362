// The families of dtypes, and which ops each has.
#pragma once

#include "shardwise/dtype.hpp"
#include "shardwise/op.hpp"

namespace shardwise {

using Code = DType::Code;

constexpr bool is_integer(DType d) { return d.code() >= Code::int8 && d.code() <= Code::uint64; }
constexpr bool is_half(DType d) { return d.code() == Code::float16 || d.code() == Code::bfloat16; }
constexpr bool is_real(DType d) { return d.code() >= Code::float16 && d.code() <= Code::float64; }
constexpr bool is_complex(DType d) {
  return d.code() == Code::complex64 || d.code() == Code::complex128;
}

/// The dtype of one part of a complex number; any other dtype as it is.
constexpr DType component_of(DType d) {
  if (!is_complex(d)) return d;
  return d.code() == Code::complex64 ? DType::float32 : DType::float64;
}

/// The dtype with this code, unlabelled. `itemsize` counts only if it is opaque.
DType dtype_from_code(Code code, std::uint32_t itemsize);

/// Throws ArgumentError unless `op` can combine elements of `dtype`.
void require_op(Op op, DType dtype, Precision precision = Precision::wide);

}  // namespace shardwise
