// The vote on a network, in O(log ranks) steps.
//
// With a power of two ranks it is recursive doubling. With any other number, ballots go up a
// binomial tree and the outcome comes down it. Either way neighbouring blocks of ranks merge, level
// by level, just as in the fixed tree, so a small reduction can ride along.
#pragma once

#include "transport/net/circle.hpp"

namespace shardwise::transport::net {

class Voter {
 public:
  explicit Voter(Circle& circle);

  /// Room for what this rank tells all others beside its note. Call it before each `vote`.
  std::byte* prepare(Note note, std::int64_t luggage_bytes);
  /// Room for this rank's contribution, as accumulators, if a reduction is to ride.
  std::byte* prepare_partial(const kernels::Reduction& reduction, std::int64_t bytes);

  Verdict vote(Ballot ballot, Waiter& waiter);

  [[nodiscard]] bool is_voting() const { return voting_; }

  // After an agreed vote.

  [[nodiscard]] Note note(int rank) const { return said_[rank].note; }
  [[nodiscard]] std::span<const std::byte> luggage(int rank) const { return said_[rank].luggage; }
  /// The tree over all ranks' contributions.
  [[nodiscard]] std::byte* total() const;

  /// The ranks that this one hears from or speaks to in a vote.
  [[nodiscard]] std::vector<int> partners() const;

 private:
  struct Head;
  struct Step {
    enum class Kind : std::uint8_t { swap, merge, tell, adopt } kind;
    int peer;
  };
  struct Said {
    std::span<const std::byte> note, luggage;
  };

  [[nodiscard]] Head& head() const;
  [[nodiscard]] std::byte* records() const;
  [[nodiscard]] std::int64_t message_bytes() const;
  void merge(bool is_left);
  void index_records();

  Circle& circle_;
  std::vector<Step> steps_;
  std::int64_t capacity_;
  memory::Scratch memory_;
  std::byte *own_, *theirs_;  // Each is a Head, a partial result, and records.
  kernels::PairLoop pair_ = nullptr;
  std::vector<Said> said_;
  std::vector<int> speakers_;
  bool voting_ = false;
};

}  // namespace shardwise::transport::net
