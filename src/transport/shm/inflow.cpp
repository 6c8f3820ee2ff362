#include "core/text.hpp"
#include "transport/shm/round.hpp"

namespace shardwise::transport::shm {

Entry Inflow::find_entry(int from) const {
  const Post::Head& head = member_.post(from).head;
  const auto* first =
      reinterpret_cast<const Entry*>(head.body.data() + directory_offset(head.note_bytes));
  for (const Entry& entry : std::span(first, head.detail)) {
    if (entry.to == member_.rank || entry.to == everyone) return entry;
  }
  throw Error(cat("internal error: rank ", from, " sent nothing to rank ", member_.rank));
}

bool Inflow::begin(std::span<const Recv> recvs, std::span<const Copy> copies) {
  sources_.clear();
  copies_ = copies;
  copied_ = 0;
  std::int64_t total = 0;
  for (std::size_t first = 0, last = 0; first < recvs.size(); first = last) {
    const int from = recvs[first].from;
    std::int64_t bytes = 0;
    for (; last < recvs.size() && recvs[last].from == from; ++last) bytes += recvs[last].into.bytes;
    if (bytes == 0) continue;
    total += bytes;
    const auto group = recvs.subspan(first, last - first);
    const Entry entry = find_entry(from);
    traffic_.paths |= path_of(entry.way);
    if (entry.way > Entry::Way::in_ring) {
      sources_.push_back({group, entry.way, entry.position});
      if (entry.way >= Entry::Way::direct) traffic_.direct += bytes;
      if (entry.way == Entry::Way::assisted && group.size() == 1) ask_for_help(sources_.back());
      continue;
    }
    Post& post = member_.post(from);
    const std::byte* data =
        (entry.way == Entry::Way::in_head ? post.head.body.data() : member_.board.ring(post)) +
        entry.position;
    for (const Recv& recv : group) {
      kernels::unpack(recv.into, 0, data, recv.into.bytes);
      data += recv.into.bytes;
    }
  }
  traffic_.received += total;
  for (const Copy& own : copies) total += own.into.bytes;
  store_ = kernels::store_for(total);
  if (total > min_step_bytes) return is_done();
  for (const Copy& own : std::exchange(copies_, {})) kernels::copy(own.into, own.data);
  return is_done();
}

bool Inflow::take(Source& source) {
  const Recv& recv = source.recvs[0];
  Post& post = member_.post(recv.from);
  if (source.known <= source.position) {
    source.known = post.staged.load(std::memory_order_acquire);
    if (source.known <= source.position) return false;
  }
  const std::int64_t ring_bytes = member_.board.ring_bytes(), at = source.position % ring_bytes;
  const std::int64_t bytes = std::min({source.known - source.position, max_step_bytes,
                                       recv.into.bytes - source.filled, ring_bytes - at});
  kernels::unpack(recv.into, source.filled, member_.board.ring(post) + at, bytes, store_);
  source.filled += bytes;
  source.position += bytes;
  if (source.way == Entry::Way::wrapping) {
    Board::receipt(post, member_.rank).store(source.position, std::memory_order_release);
  }
  return true;
}

void Inflow::ask_for_help(Source& source) {
  const Recv& recv = source.recvs[0];
  const auto address = recv.into.contiguous() ? member_.address_of(recv.into.data) : std::nullopt;
  if (!address) return;
  member_.note_exposed(recv.into.data);
  source.asked = true;
  Board::receipt(member_.post(recv.from), member_.rank)
      .store(Entry::request + *address, std::memory_order_release);
}

bool Inflow::pull(Source& source) {
  const Recv& recv = source.recvs[0];
  const std::int64_t end = source.asked ? assisted_from(recv.into.bytes) : recv.into.bytes;
  if (source.filled == end) {
    if (member_.post(recv.from).staged.load(std::memory_order_acquire) == 0) return false;
    source.filled = recv.into.bytes;
    return true;
  }
  const std::byte* stored = member_.post(recv.from).head.body.data() + source.position;
  Region handle;
  std::memcpy(static_cast<void*>(&handle), stored, offsetof(Region, shape));
  std::memcpy(static_cast<void*>(&handle), stored, stored_bytes(handle));
  const Range step{source.filled, std::min(source.filled + direct_step_bytes, end)};
  member_.pull(recv.from, handle, recv.into, step, store_);
  source.filled = step.end;
  if (step.end == recv.into.bytes) source.position += stored_bytes(handle);
  return true;
}

bool Inflow::copy() {
  if (copies_.empty()) return false;
  const Copy& own = copies_[0];
  // In step with the ring, whose last read of the same input is then still in the cache.
  const std::int64_t bytes =
      std::min(kernels::step_for(own.into, own.data, max_step_bytes), own.into.bytes - copied_);
  kernels::copy(own.into, own.data, copied_, bytes, store_);
  copied_ += bytes;
  if (copied_ == own.into.bytes) {
    copies_ = copies_.subspan(1);
    copied_ = 0;
  }
  return true;
}

bool Inflow::advance() {
  bool moved = copy();
  for (std::size_t i = 0; i < sources_.size();) {
    Source& source = sources_[i];
    const int from = source.recvs[0].from;
    const bool direct = source.way >= Entry::Way::direct;
    if (source.filled < source.recvs[0].into.bytes) {
      moved |= direct ? pull(source) : take(source);
    }
    while (!source.recvs.empty() && source.filled == source.recvs[0].into.bytes) {
      source.recvs = source.recvs.subspan(1);
      source.filled = 0;
      moved = true;
    }
    if (!source.recvs.empty()) {
      ++i;
      continue;
    }
    if (direct)
      Board::receipt(member_.post(from), member_.rank).store(1, std::memory_order_release);
    source = sources_.back();
    sources_.pop_back();
  }
  return moved;
}

void Inflow::each_absent(const RankVisitor& visit) const {
  for (const Source& source : sources_) visit(source.recvs[0].from);
}

}  // namespace shardwise::transport::shm
