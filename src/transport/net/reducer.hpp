// Reductions on a network, in the fixed tree. MPI's own reductions are never used: their order
// depends on the size and the machine. Partial results of 16-bit floats travel as float32.
#pragma once

#include "kernels/accumulate.hpp"
#include "transport/net/voter.hpp"

namespace shardwise::transport::net {

class Reducer {
 public:
  Reducer(Circle& circle, Voter& voter, Traffic& traffic)
      : circle_(circle), voter_(voter), traffic_(traffic) {}

  Verdict run(Ballot ballot, const Fold& fold, Waiter& waiter);

 private:
  /// A range of a region's bytes.
  struct Slice {
    Region region;
    Range bytes;
  };

  void take_from_vote();
  /// Each rank combines one share from all ranks' raw contributions.
  void by_owners();
  /// Fills `shares_`, and returns the bytes of the longest.
  std::int64_t deal_shares();
  /// Writes each rank's prefix of `inputs_`, `step` apart.
  void scan_inputs(std::int64_t bytes, std::int64_t step, std::byte* results,
                   std::byte* totals) const;
  void share_results(std::int64_t at, std::int64_t step, const std::byte* outgoing);
  /// With a power of two ranks: neighbours swap halves, then quarters, and so on, and back.
  void by_halving(Range chunk);
  void gather_halves(std::byte* result, std::int64_t bytes, Memory memory);
  /// Blocks of ranks swap their totals, and each rank adds those to its left.
  void scan(Range chunk);

  /// A chunk of the input as accumulators, in `room` unless it is that already.
  const std::byte* load(Range chunk, std::byte* room) const;
  /// A slice's bytes from `at` on, in `room` unless they are contiguous.
  static std::span<const std::byte> piece(const Slice& slice, std::int64_t at, std::int64_t most,
                                          std::byte* room);
  void send(int to, std::span<const std::byte> data, Memory memory);
  void recv(int from, std::span<std::byte> buffer, Memory memory);
  void wait() { waiter_->wait(circle_); }
  void pair(const std::byte* left, const std::byte* right, std::byte* out,
            std::int64_t bytes) const;
  [[nodiscard]] bool scans() const {
    return fold_->kind == Fold::Kind::inclusive || fold_->kind == Fold::Kind::exclusive;
  }
  [[nodiscard]] bool gets_result(int rank) const {
    if (fold_->kind == Fold::Kind::exclusive) return rank != 0;
    return fold_->kind != Fold::Kind::root || rank == fold_->root;
  }
  void count_traffic();

  Circle& circle_;
  Voter& voter_;
  Traffic& traffic_;
  const Fold* fold_ = nullptr;
  Waiter* waiter_ = nullptr;
  Region in_, out_;
  std::int64_t scale_ = 1;  // Bytes of accumulators for each byte of input.
  std::vector<Slice> shares_;
  std::vector<const std::byte*> inputs_;
  memory::Scratch scratch_;
};

}  // namespace shardwise::transport::net
