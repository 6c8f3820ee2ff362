// One group's ranks on a network, and the collective lane's messages in flight.
#pragma once

#include <vector>

#include "memory/pages.hpp"
#include "transport/net/endpoint.hpp"
#include "transport/waiter.hpp"

namespace shardwise::transport::net {

/// Whose memory a message uses. The network can't always give up the caller's.
enum class Memory : bool { own, callers };

class Circle final : public Awaited {
 public:
  Circle(std::shared_ptr<Endpoint> shared, std::vector<Peer> members, int own_rank)
      : endpoint(std::move(shared)),
        peers(std::move(members)),
        rank(own_rank),
        size(static_cast<int>(peers.size())) {}

  const std::shared_ptr<Endpoint> endpoint;
  const std::vector<Peer> peers;
  const int rank, size;

  [[nodiscard]] Link& link() const { return endpoint->link(); }
  [[nodiscard]] int tag_to(int peer, Channel channel) const {
    return tag_of(peers[peer].number, channel);
  }

  /// These start a message.
  void send(int to, Channel channel, std::span<const std::byte> data, Memory memory);
  void recv(int from, Channel channel, std::span<std::byte> buffer, Memory memory);

  /// Done when no message is in flight.
  Progress poll() override;
  void each_absent(const RankVisitor& visit) override;

  /// After a failure. Ends the job if the network won't let go of the caller's arrays.
  /// Returns whether it has let go of the library's own buffers too.
  bool recall();

 private:
  struct Flight {
    Link::Request request;
    int peer;
    bool receives;
    Memory memory;
  };

  std::vector<Flight> flights_;
};

}  // namespace shardwise::transport::net
