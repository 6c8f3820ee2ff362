// The inner loops, built once for each ISA and picked at run time. All ISAs give the same bits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/sum_loops.hpp"
#include "shardwise/dtype.hpp"
#include "shardwise/op.hpp"

namespace shardwise::kernels {

// No address needs to be aligned. An output may be one of the inputs, but may not overlap in part.

/// out = a op b, over `bytes` of each; also written to `twin` unless that is null.
using PairLoop = void (*)(const std::byte* a, const std::byte* b, std::byte* out, std::byte* twin,
                          std::int64_t bytes);
/// Converts `count` elements.
using ConvertLoop = void (*)(const std::byte* in, std::byte* out, std::int64_t count);
using DivideLoop = void (*)(std::byte* values, std::int64_t count, std::int64_t divisor);
using CopyLoop = void (*)(std::byte* to, const std::byte* from, std::int64_t bytes);

struct HalfLoops {
  ConvertLoop widen, narrow;
};

struct Table {
  const char* isa;
  /// For mean, the sum's loop. 16-bit floats are rounded.
  PairLoop (*pair)(DType::Code code, Op op);
  HalfLoops float16, bfloat16;
  DivideLoop divide_float32, divide_float64;
  /// At least 64 bytes.
  CopyLoop copy;
  /// Likewise, past the caches; other cores see the bytes only after `fence`.
  CopyLoop stream;
  void (*fence)();
  SumLoops sums;
};

/// The tables that this CPU can run, the fastest last.
std::span<const Table* const> available_tables();

const Table& choose_table();

/// The quickest way to copy differs between Intel's CPUs and others.
bool is_intel();

/// The fastest, or the one that SHARDWISE_ISA names. Throws ArgumentError if it names none.
inline const Table& table() {
  static const Table& chosen = choose_table();
  return chosen;
}

}  // namespace shardwise::kernels
