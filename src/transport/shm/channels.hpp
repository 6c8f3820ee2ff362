// The message lane on shared memory: a queue of packets for each ordered pair of ranks.
#pragma once

#include <bit>
#include <vector>

#include "transport/shm/member.hpp"
#include "transport/shm/stager.hpp"

namespace shardwise::transport::shm {

class Channels final : public Wire {
 public:
  explicit Channels(Member& member) : member_(member), ends_(member.size) {}

  [[nodiscard]] std::int64_t max_packet_bytes() const override {
    return member_.board.channel_ring_bytes() / 4;
  }
  std::byte* reserve(int to, std::int64_t bytes) override;
  void fill(std::byte* at, const Region& data, std::int64_t offset, std::int64_t bytes) override {
    stager_.pack(at, data, offset, bytes);
  }
  void commit(int to) override;
  std::span<const std::byte> peek(int from) override;
  void pop(int from) override;

  std::optional<Region> expose(const Send& send) override;
  void pull(int from, const Region& handle, const Region& into, Range bytes) override;
  void push(int to, const Region& handle, const Region& data, Range bytes) override {
    member_.push(to, std::bit_cast<Address>(handle.data), data, bytes);
  }
  void withdraw(const Region& data) noexcept override { member_.withdraw(data.data); }

  /// Wakes the ranks whose queues have changed. Any thread may call it.
  void flush() noexcept;

 private:
  /// This rank's private knowledge of its two channels with one peer.
  struct Ends {
    std::int64_t sent = 0, written = 0;              // Packets, and the position in the ring.
    std::int64_t known_popped = 0, known_freed = 0;  // As last read from the channel.
    std::int64_t received = 0;
  };

  // Only one thread is here at a time. A `flush` in between makes a rank wake twice, at worst.
  void changed(int peer) {
    to_wake_.store(to_wake_.load(std::memory_order_relaxed) | Bell::bit(peer),
                   std::memory_order_release);
  }

  Member& member_;
  std::vector<Ends> ends_;
  Stager stager_;
  Channel::Cell draft_{};  // As with a post, the polled line is written at once.
  std::int64_t reserved_end_ = 0;
  std::atomic<std::uint32_t> to_wake_ = 0;
};

}  // namespace shardwise::transport::shm
