// Combines buffers element by element, in the fixed tree.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "core/float_mode.hpp"
#include "kernels/copy.hpp"

namespace shardwise::kernels {

/// What a reduction computes. `require_op` must accept it.
struct Reduction {
  DType dtype;
  Op op = Op::sum;
  Precision precision = Precision::wide;

  /// The dtype of partial results.
  [[nodiscard]] DType accumulator() const;
};

/// The element that `op` leaves others unchanged by, in the first bytes. For a record, zeros.
std::array<std::byte, 16> identity(DType dtype, Op op);

/// Sets every element to it.
void fill_identity(const Region& to, DType dtype, Op op);

/// Holds this thread in the standard floating-point mode while it lives.
class Combiner {
 public:
  using Inputs = std::span<const std::byte* const>;
  using Outputs = std::span<std::byte* const>;

  explicit Combiner(const Reduction& reduction);

  /// Writes the tree over `inputs` to every output: neighbours pair up, an odd one is carried, and
  /// so on. Each buffer has `bytes`; an output is one of the inputs or apart from all of them.
  /// The first `streamed` outputs are written past the caches.
  void operator()(Inputs inputs, Outputs outputs, std::int64_t bytes,
                  std::size_t streamed = 0) const;

 private:
  struct Block;

  const std::byte* tree(Inputs inputs, std::int64_t offset, std::int64_t bytes, Block* stack) const;
  const std::byte* finish(const std::byte* sums, std::int64_t count, std::int64_t bytes,
                          Block* stack) const;

  StandardFloatMode mode_;
  const Table& table_;
  Reduction reduction_;
  PairLoop pair_;
};

}  // namespace shardwise::kernels
