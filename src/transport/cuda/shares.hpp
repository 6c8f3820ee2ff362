// A fold on GPUs: each rank combines one share of the elements, from every rank's input.
#pragma once

#include "transport/cuda/links.hpp"

namespace shardwise::transport::cuda {

/// One rank's side of a fold, with its arrays laid out without gaps.
class Shares {
 public:
  Shares(kernels::Queue& queue, const Fold& fold, const Transport::Facts& facts);

  const std::byte* in;       ///< Each rank's share in turn.
  std::byte* out = nullptr;  ///< Null if this rank gets nothing.

  /// The bytes of `in` that a rank combines.
  [[nodiscard]] Range of(int rank) const { return ranges_[rank]; }
  /// Whether `receiver` gets what `combiner` combines.
  [[nodiscard]] bool gets(int receiver, int combiner) const;
  /// Where a rank's share begins in the `out` of a rank that gets it.
  [[nodiscard]] std::int64_t out_offset(int combiner) const;

  /// Combines `bytes` of each rank's input. `outputs` has an entry for each rank, which is null if
  /// the rank gets nothing, and may be that rank's input.
  void combine(std::span<const std::byte* const> inputs, std::span<std::byte* const> outputs,
               std::int64_t bytes) const;
  /// Brings `out` to the fold's own.
  void settle() const;

  using Exchange = std::function<void(std::span<const Send>, std::span<const Recv>)>;
  /// The whole fold, for ranks that can't reach each other's memory.
  void fold_by(const Exchange& exchange) const;

 private:
  void pack_shares();

  kernels::Queue& queue_;
  const Fold& fold_;
  const int rank_, size_;
  std::vector<Range> ranges_;
};

}  // namespace shardwise::transport::cuda
