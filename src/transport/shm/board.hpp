// The layout of a group's control block, which all of its ranks map. It starts as zeros.
//
// Each flag has one writer at a time and a pair of cache lines to itself, since the hardware
// fetches lines in pairs. A release store of a flag publishes the bytes written before it.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "core/limits.hpp"
#include "core/system.hpp"
#include "transport/shm/bell.hpp"
#include "transport/shm/tuning.hpp"
#include "transport/transport.hpp"

namespace shardwise::transport::shm {

inline constexpr std::int64_t line_pair = 128;

struct Commons {
  alignas(line_pair) std::atomic<int> first_cause;  ///< 1 + the rank whose seat holds it, or 0.
  struct alignas(line_pair) PaddedBell : Bell {};
  std::array<PaddedBell, 2> bells;  ///< By lane.
};

/// What a rank tells about itself.
struct Seat {
  enum class State : int { open, left, released };

  alignas(line_pair) std::atomic<State> state;
  std::atomic<bool> reads_private_memory;
  alignas(line_pair) std::atomic<int> visits;  ///< Its threads that are in others' arrays now.
  std::atomic<std::int64_t> heartbeat;         ///< When it last began a sleep in a collective.

  struct StoredCause {
    std::int64_t vote;  ///< The first vote that its rank will not serve.
    Cause::Kind kind;
    std::array<bool, max_ranks_per_host> ranks;
    std::array<char, 3072> message;
  };
  alignas(line_pair) StoredCause cause;
};

/// A rank's ballot and all that goes with it. Each rank has two, for odd and for even votes: once
/// it has seen every ballot of a vote, nobody reads its post of the vote before.
struct Post {
  struct Head {
    std::uint32_t vote;  ///< Written last, atomically.
    std::uint16_t note_bytes;
    std::uint16_t detail;  ///< Up to the round or the fold.
    Ballot ballot;
    std::array<std::byte, 24 * kib - 16> body;  ///< The note, then what the round or fold adds.
  };

  /// How much of a round one reader has taken. The poster zeroes it before voting.
  struct alignas(line_pair) Receipt {
    std::atomic<std::int64_t> taken;
  };

  alignas(line_pair) Head head;
  alignas(line_pair) std::atomic<std::int64_t> staged;  ///< How much of a round is in the ring.
  // Then a Receipt for each rank, and the ring.
};
static_assert(offsetof(Post::Head, body) + inline_bytes == line_pair);

/// One direction of the message lane between two ranks: a queue of cells, and a ring for the
/// packets that are too long for their cell.
struct Channel {
  struct alignas(line_pair) Cell {
    std::uint32_t number;  ///< 1 + its packet's place in the order. Written last, atomically.
    std::uint32_t bytes;
    std::array<std::byte, line_pair - 8> body;  ///< The packet, or its position in the ring.
  };

  alignas(line_pair) std::atomic<std::int64_t> popped;  ///< Packets that the reader is done with.
  std::atomic<std::int64_t> freed;                      ///< Likewise, the position in the ring.
  // Then the cells and the ring.
};

class Board {
 public:
  Board(std::byte* base, int ranks)
      : base_(base),
        ring_bytes_(shm::ring_bytes(ranks)),
        ring_offset_(round_up(std::int64_t{sizeof(Post)} + ranks * line_pair, page)),
        post_bytes_(ring_offset_ + ring_bytes_),
        posts_(page + ranks * round_up(sizeof(Seat), page)),
        channels_(posts_ + post_bytes_ * 2 * ranks),
        channel_ring_bytes_(
            std::clamp(std::int64_t{2048} * kib / ranks / page * page, 2 * page, min_ring_bytes)),
        channel_bytes_(round_up((1 + cell_count()) * line_pair, page) + channel_ring_bytes_),
        ranks_(ranks) {}

  [[nodiscard]] static std::int64_t bytes_for(int ranks) {
    const Board board(nullptr, ranks);
    return board.channels_ + board.channel_bytes_ * ranks * ranks;
  }

  [[nodiscard]] Commons& commons() const { return at<Commons>(0); }
  [[nodiscard]] Bell& bell(Lane lane) const {
    return commons().bells[static_cast<std::size_t>(lane)];
  }
  [[nodiscard]] Seat& seat(int rank) const {
    return at<Seat>(page + rank * round_up(sizeof(Seat), page));
  }

  /// Two ranks trade posts at each use. Each then writes the lines that it read last, which its
  /// cache still owns: an all_reduce of 8 to 64 KiB takes a quarter less time.
  [[nodiscard]] Post& post(int rank, std::int64_t vote) const {
    if (ranks_ == 2) rank ^= static_cast<int>(vote >> 1 & 1);
    return at<Post>(posts_ + (2 * std::int64_t{rank} + (vote & 1)) * post_bytes_);
  }
  [[nodiscard]] static std::atomic<std::int64_t>& receipt(Post& post, int reader) {
    return reinterpret_cast<Post::Receipt*>(&post + 1)[reader].taken;
  }
  [[nodiscard]] std::byte* ring(Post& post) const {
    return reinterpret_cast<std::byte*>(&post) + ring_offset_;
  }
  [[nodiscard]] std::int64_t ring_bytes() const { return ring_bytes_; }

  [[nodiscard]] Channel& channel(int from, int to) const {
    return at<Channel>(channels_ + (std::int64_t{to} * ranks_ + from) * channel_bytes_);
  }
  [[nodiscard]] std::int64_t cell_count() const {
    return channel_ring_bytes_ >= 64 * kib ? 128 : 16;
  }
  [[nodiscard]] Channel::Cell& cell(Channel& channel, std::int64_t packet) const {
    return reinterpret_cast<Channel::Cell*>(&channel + 1)[packet & (cell_count() - 1)];
  }
  [[nodiscard]] std::byte* ring(Channel& channel) const {
    return reinterpret_cast<std::byte*>(&channel) + channel_bytes_ - channel_ring_bytes_;
  }
  [[nodiscard]] std::int64_t channel_ring_bytes() const { return channel_ring_bytes_; }

 private:
  static constexpr std::int64_t page = 4096;

  template <class T>
  [[nodiscard]] T& at(std::int64_t offset) const {
    return *reinterpret_cast<T*>(base_ + offset);
  }

  std::byte* base_;
  std::int64_t ring_bytes_, ring_offset_, post_bytes_, posts_, channels_;
  std::int64_t channel_ring_bytes_, channel_bytes_;
  int ranks_;
};

}  // namespace shardwise::transport::shm
