// A round of copies on a network. Small data rides in the vote; the rest follows it.
#pragma once

#include "transport/net/streams.hpp"
#include "transport/net/voter.hpp"

namespace shardwise::transport::net {

class Rounds {
 public:
  Rounds(Circle& circle, Voter& voter, Traffic& traffic)
      : circle_(circle), voter_(voter), traffic_(traffic), streams_(circle, traffic) {}

  Verdict agree(Ballot ballot, Note note, std::span<const Send> sends, Waiter& waiter);
  void complete(std::span<const Recv> recvs, std::span<const Copy> copies, Waiter& waiter);

 private:
  [[nodiscard]] const std::byte* riding_from(int from) const;
  [[nodiscard]] int only_multicaster() const;
  void add_sends();

  Circle& circle_;
  Voter& voter_;
  Traffic& traffic_;
  Streams streams_;
  std::span<const Send> sends_;
  bool rides_ = false;
};

}  // namespace shardwise::transport::net
