#include "transport/net/streams.hpp"

#include "transport/net/tuning.hpp"

namespace shardwise::transport::net {
namespace {

constexpr std::int64_t copy_step_bytes = 262144;

/// A rank's neighbours in a binary tree whose subtrees are runs of ranks, so that few edges cross
/// hosts. A missing one is -1.
struct Family {
  Family(int rank, int root, int size) {
    const int place = (rank - root + size) % size;
    const auto rank_at = [&](int at) { return (at + root) % size; };
    int first = 0, end = size;
    while (first != place) {
      const int middle = (first + end + 1) / 2;
      parent = rank_at(first);
      if (place >= middle) {
        first = middle;
      } else {
        ++first;
        end = middle;
      }
    }
    const int middle = (first + end + 1) / 2;
    children = {middle < end ? rank_at(middle) : -1, first + 1 < middle ? rank_at(first + 1) : -1};
  }

  int parent = -1;
  std::array<int, 2> children{};
};

}  // namespace

void Streams::add(int peer, bool receives, const Region& region) {
  if (region.bytes == 0) return;
  if (used_ == 0 || streams_[used_ - 1].peer != peer || streams_[used_ - 1].receives != receives) {
    if (used_ == streams_.size()) streams_.emplace_back();
    Stream& stream = streams_[used_++];
    stream = {.peer = peer,
              .receives = receives,
              .region = regions_.size(),
              .buffer = std::move(stream.buffer)};
  }
  streams_[used_ - 1].left += region.bytes;
  regions_.push_back(&region);
}

void Streams::run(std::span<const Copy> copies, Waiter& waiter) {
  copies_ = copies;
  copied_ = 0;
  waiter.wait(*this);
  used_ = 0;
  regions_.clear();
}

template <class Visit>
void Streams::walk(Stream& stream, std::int64_t bytes, Visit visit) {
  for (std::int64_t done = 0; done < bytes;) {
    const Region& region = *regions_[stream.region];
    const std::int64_t size = std::min(bytes - done, region.bytes - stream.offset);
    visit(region, stream.offset, done, size);
    done += size;
    stream.offset += size;
    if (stream.offset < region.bytes) continue;
    ++stream.region;
    stream.offset = 0;
  }
}

void Streams::advance(Stream& stream) {
  walk(stream, std::exchange(stream.to_unpack, 0),
       [&](const Region& region, auto offset, auto at, auto size) {
         kernels::unpack(region, offset, stream.packed + at, size);
       });
  if (stream.left == 0) return;
  const std::int64_t bytes = std::min(stream.left, chunk_bytes(circle_.size));
  const Region& first = *regions_[stream.region];
  const bool in_place = first.contiguous() && stream.offset + bytes <= first.bytes;
  std::byte* const chunk = stream.packed =
      in_place ? first.data + stream.offset : stream.buffer.get(bytes);
  if (stream.receives && !in_place) {
    stream.to_unpack = bytes;
  } else {
    walk(stream, bytes, [&](const Region& region, auto offset, auto at, auto size) {
      if (!in_place) kernels::pack(chunk + at, region, offset, size);
    });
  }
  if (!in_place) traffic_.staged += bytes;
  stream.left -= bytes;
  const Memory memory = in_place ? Memory::callers : Memory::own;
  stream.receives ? circle_.recv(stream.peer, Channel::data, {chunk, chunk + bytes}, memory)
                  : circle_.send(stream.peer, Channel::data, {chunk, chunk + bytes}, memory);
}

// All streams take their next chunk together. Left to their own pace, a pair's two directions
// drifted apart, and a 64 MiB all_gather over TCP took a third longer.
Progress Streams::poll() {
  const Progress chunks = circle_.poll();
  bool moved = chunks == Progress::some, done = chunks == Progress::done;
  for (std::size_t i = 0; chunks == Progress::done && i < used_; ++i) {
    if (streams_[i].left > 0) {
      done = false;
      moved = true;
    }
    advance(streams_[i]);
  }
  if (!copies_.empty()) {
    const Copy& own = copies_[0];
    const std::int64_t bytes = std::min(copy_step_bytes, own.into.bytes - copied_);
    kernels::copy(own.into, own.data, copied_, bytes, kernels::store_for(own.into.bytes));
    copied_ = copied_ + bytes < own.into.bytes ? copied_ + bytes : 0;
    if (copied_ == 0) copies_ = copies_.subspan(1);
    moved = true;
  }
  return progress(done && copies_.empty(), moved);
}

void Streams::spread(int root, const Region& data, Waiter& waiter) {
  const Family family(circle_.rank, root, circle_.size);
  const Memory memory = data.contiguous() ? Memory::callers : Memory::own;
  std::byte* const buffers = data.contiguous() ? nullptr : tree_buffer_.get(2 * tree_chunk_bytes);
  const auto chunk_at = [&](std::int64_t offset) {
    std::byte* const first =
        data.contiguous() ? data.data + offset : buffers + offset % (2 * tree_chunk_bytes);
    return std::span(first, first + std::min(tree_chunk_bytes, data.bytes - offset));
  };
  for (std::int64_t offset = 0; offset < data.bytes + tree_chunk_bytes;
       offset += tree_chunk_bytes) {
    const bool takes = offset < data.bytes;
    if (takes && family.parent >= 0)
      circle_.recv(family.parent, Channel::data, chunk_at(offset), memory);
    for (const int child : family.children) {
      if (offset > 0 && child >= 0)
        circle_.send(child, Channel::data, chunk_at(offset - tree_chunk_bytes), memory);
    }
    waiter.wait(circle_);
    if (!takes || data.contiguous()) continue;
    const auto chunk = chunk_at(offset);
    family.parent >= 0 ? kernels::unpack(data, offset, chunk.data(), std::ssize(chunk))
                       : kernels::pack(chunk.data(), data, offset, std::ssize(chunk));
  }
}

}  // namespace shardwise::transport::net
