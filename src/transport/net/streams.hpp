// Moves regions between ranks in bounded chunks, in place where they are contiguous.
#pragma once

#include <deque>

#include "transport/net/circle.hpp"

namespace shardwise::transport::net {

/// Calls `visit(peer, entries, bytes)` for each run of Sends or Recvs of one peer, unless it's
/// empty.
template <class Entry, class Visit>
void each_run(std::span<const Entry> entries, int Entry::*peer, Region Entry::*region,
              Visit visit) {
  for (std::size_t first = 0, last = 0; first < entries.size(); first = last) {
    std::int64_t bytes = 0;
    for (; last < entries.size() && entries[last].*peer == entries[first].*peer; ++last)
      bytes += (entries[last].*region).bytes;
    if (bytes > 0) visit(entries[first].*peer, entries.subspan(first, last - first), bytes);
  }
}

/// All that goes to a peer is one stream of bytes, cut into chunks at places that both ends know.
class Streams final : public Awaited {
 public:
  Streams(Circle& circle, Traffic& traffic) : circle_(circle), traffic_(traffic) {}

  /// Regions for one peer and direction must be added in a row, and live until `run` returns.
  void add(int peer, bool receives, const Region& region);
  /// Makes the copies while it waits.
  void run(std::span<const Copy> copies, Waiter& waiter);

  /// Sends `data` from `root` to all ranks along a binary tree, so that none sends it over twice.
  void spread(int root, const Region& data, Waiter& waiter);

  Progress poll() override;
  void each_absent(const RankVisitor& visit) override { circle_.each_absent(visit); }

 private:
  struct Stream {
    int peer = 0;
    bool receives = false;
    std::size_t region = 0;   // The one that the next chunk begins in,
    std::int64_t offset = 0;  // and where.
    std::int64_t left = 0;
    std::int64_t to_unpack = 0;
    std::byte* packed = nullptr;
    memory::Scratch buffer;
  };

  void advance(Stream& stream);
  template <class Visit>
  void walk(Stream& stream, std::int64_t bytes, Visit visit);

  Circle& circle_;
  Traffic& traffic_;
  std::vector<const Region*> regions_;
  std::deque<Stream> streams_;  // The first `used_` of them. The others keep their buffers.
  std::size_t used_ = 0;
  std::span<const Copy> copies_;
  std::int64_t copied_ = 0;
  memory::Scratch tree_buffer_;
};

}  // namespace shardwise::transport::net
