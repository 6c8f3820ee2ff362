// A round of copies on shared memory.
//
// A sender's post lists, for each receiver, where its bytes are: in the post's own head, in the
// sender's arrays, or in a stream that flows through the sender's ring. A send to everyone is
// staged once.
#pragma once

#include <vector>

#include "transport/shm/member.hpp"
#include "transport/shm/stager.hpp"

namespace shardwise::transport::shm {

/// A line of a post's directory.
struct Entry {
  enum class Way : std::uint64_t {
    in_head,   ///< At `position` in the body.
    in_ring,   ///< At `position` in the ring, all there with the vote.
    flowing,   ///< At `position` in the stream; `Post::staged` says how much is there.
    wrapping,  ///< Likewise, and the sender needs receipts to reuse its ring.
    direct,    ///< Handles, from `position` in the body. The sender waits for a receipt of 1.
    /// Likewise, but the reader may first answer with a `request`. The sender then writes the
    /// second half there, and sets `Post::staged`.
    assisted,
  };

  /// Added to the Address of the reader's array, to make a receipt.
  static constexpr std::int64_t request = 2;

  std::int64_t to : 12;
  Way way : 4;
  std::int64_t position : 48;
};
static_assert(sizeof(Entry) == 8);

constexpr Path path_of(Entry::Way way) {
  if (way == Entry::Way::in_head) return inline_path;
  return way >= Entry::Way::direct ? direct_path : staged_path;
}

/// Where the sender's part of an assisted copy begins.
constexpr std::int64_t assisted_from(std::int64_t bytes) { return bytes / 128 * 64; }

/// The sending half.
class Outflow {
 public:
  Outflow(Member& member, Traffic& traffic) : member_(member), traffic_(traffic) {}

  /// Writes the directory into the draft from `at` on, stages what goes with the vote, and returns
  /// where the draft's body ends.
  std::int64_t offer(std::span<const Send> sends, std::int64_t at);
  /// Stages one step, if there is one and the ring has room.
  bool stage();
  /// Writes one step of an assisted copy, if the reader has asked.
  bool assist();
  /// Whether the sent arrays are no longer needed.
  bool is_done();
  [[nodiscard]] std::int64_t staged_bytes() const { return staged_; }
  void count_traffic();
  void each_absent(const RankVisitor& visit) const;

 private:
  /// All that goes to one destination.
  struct Parcel {
    std::span<const Send> sends;
    std::int64_t bytes = 0;
    std::int64_t begin = 0;  // In the stream.
    bool direct = false;
  };

  void gather_parcels(std::span<const Send> sends);
  bool try_direct(const Parcel& parcel, std::int64_t& at);
  [[nodiscard]] bool can_assist() const;
  void lay_out_stream(Entry* entries);
  [[nodiscard]] std::int64_t least_taken(const Parcel& parcel) const;
  void reclaim();
  template <class Visit>
  void each_reader(const Parcel& parcel, Visit visit) const;

  Member& member_;
  Traffic& traffic_;
  Stager stager_;
  std::vector<Parcel> parcels_;
  std::int64_t end_ = 0, staged_ = 0, freed_ = 0, step_ = 0;   // Of the stream.
  std::size_t staging_ = 0, reclaiming_ = 0, confirming_ = 0;  // Parcels.
  std::size_t send_ = 0;                                       // Within the parcel being staged.
  std::int64_t send_offset_ = 0;
  Range to_assist_;  // Bytes of the only send.
  bool flows_ = false;
};

/// The receiving half, with this rank's own copies.
class Inflow {
 public:
  Inflow(Member& member, Traffic& traffic) : member_(member), traffic_(traffic) {}

  /// Takes at once whatever came with the votes, and returns whether that was all.
  bool begin(std::span<const Recv> recvs, std::span<const Copy> copies);
  /// Takes one step from each source that has one.
  bool advance();
  [[nodiscard]] bool is_done() const { return sources_.empty() && copies_.empty(); }
  void each_absent(const RankVisitor& visit) const;

 private:
  struct Source {
    std::span<const Recv> recvs;  // Those not yet full.
    Entry::Way way;
    std::int64_t position;
    std::int64_t filled = 0;  // Of the first of them.
    std::int64_t known = 0;   // How much of the stream was there at the last look.
    bool asked = false;       // The sender writes the second half.
  };

  [[nodiscard]] Entry find_entry(int from) const;
  bool take(Source& source);
  void ask_for_help(Source& source);
  bool pull(Source& source);
  bool copy();

  Member& member_;
  Traffic& traffic_;
  std::vector<Source> sources_;
  std::span<const Copy> copies_;
  std::int64_t copied_ = 0;
  kernels::Store store_ = kernels::Store::cached;
};

/// Where the directory starts in the body, after a note.
constexpr std::int64_t directory_offset(std::int64_t note_bytes) { return round_up(note_bytes, 8); }

/// A handle is stored without the axes that it doesn't use.
inline std::int64_t stored_bytes(const Region& handle) {
  return handle.contiguous() ? offsetof(Region, shape) : sizeof(Region);
}

}  // namespace shardwise::transport::shm
