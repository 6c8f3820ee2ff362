// The message lane on a network: each packet is one message.
#pragma once

#include <atomic>

#include "transport/net/circle.hpp"

namespace shardwise::transport::net {

class Packets final : public Wire {
 public:
  explicit Packets(Circle& circle) : circle_(circle), contacted_(circle.size) {}
  ~Packets() override;

  [[nodiscard]] Path path() const override { return network_path; }
  [[nodiscard]] std::int64_t max_packet_bytes() const override { return 262144; }
  // Under the eager limit of any MPI that we know, so that such a packet doesn't wait for its recv.
  [[nodiscard]] std::int64_t max_eager_bytes() const override { return 3968; }

  std::byte* reserve(int to, std::int64_t bytes) override;
  void commit(int to) override;
  bool has_delivered(int to) override;
  std::span<const std::byte> peek(int from) override;
  void pop(int from) override;

  /// Whether this rank has sent to that one, or heard from it.
  [[nodiscard]] bool has_contacted(int rank) const { return contacted_[rank]; }

 private:
  struct Buffer {
    memory::Scratch memory;
    std::span<std::byte> packet;
    Link::Request request = 0;
    int peer = 0;
    bool arrived = false;
  };

  Buffer& take_buffer(std::vector<Buffer>& list, int peer, std::int64_t bytes);
  void retire(std::vector<Buffer>& list, std::size_t index);

  Circle& circle_;
  std::vector<Buffer> outgoing_, incoming_, spare_;
  std::vector<std::atomic<bool>> contacted_;
};

}  // namespace shardwise::transport::net
