#include <limits>

#include "transport/shm/round.hpp"

namespace shardwise::transport::shm {

template <class Visit>
void Outflow::each_reader(const Parcel& parcel, Visit visit) const {
  const int to = parcel.sends[0].to;
  if (to != everyone) return visit(to);
  for (int reader = 0; reader < member_.size; ++reader) {
    if (reader != member_.rank) visit(reader);
  }
}

void Outflow::gather_parcels(std::span<const Send> sends) {
  parcels_.clear();
  if (member_.size == 1) return;
  for (std::size_t first = 0, last = 0; first < sends.size(); first = last) {
    std::int64_t bytes = 0;
    for (; last < sends.size() && sends[last].to == sends[first].to; ++last) {
      bytes += sends[last].data.bytes;
    }
    if (bytes > 0) parcels_.push_back({sends.subspan(first, last - first), bytes});
  }
}

bool Outflow::try_direct(const Parcel& parcel, std::int64_t& at) {
  if (parcel.bytes < direct_min_bytes) return false;
  auto& body = member_.draft().body;
  std::int64_t end = at;
  for (const Send& send : parcel.sends) {
    if (send.data.bytes == 0) continue;
    const std::optional<Region> handle = member_.handle_of(send, kernel_read_min_bytes);
    if (!handle || end + stored_bytes(*handle) > std::ssize(body)) return false;
    std::memcpy(body.data() + end, static_cast<const void*>(&*handle), stored_bytes(*handle));
    end += stored_bytes(*handle);
  }
  at = end;
  for (const Send& send : parcel.sends) member_.note_exposed(send.data.data);
  return true;
}

std::int64_t Outflow::offer(std::span<const Send> sends, std::int64_t at) {
  gather_parcels(sends);
  end_ = staged_ = freed_ = send_offset_ = 0;
  staging_ = reclaiming_ = confirming_ = send_ = 0;
  member_.draft().detail = static_cast<std::uint16_t>(parcels_.size());
  auto* const entries = reinterpret_cast<Entry*>(member_.draft().body.data() + at);
  at += std::ssize(parcels_) * std::int64_t{sizeof(Entry)};
  bool has_direct = false;
  for (std::size_t i = 0; i < parcels_.size(); ++i) {
    Parcel& parcel = parcels_[i];
    const int to = parcel.sends[0].to;
    const std::int64_t position = at;
    if (at + parcel.bytes <= inline_bytes) {
      for (const Send& send : parcel.sends) {
        kernels::pack(member_.draft().body.data() + at, send.data, 0, send.data.bytes);
        at += send.data.bytes;
      }
      entries[i] = Entry{to, Entry::Way::in_head, position};
      parcel.begin = -1;
    } else if (try_direct(parcel, at)) {
      entries[i] = Entry{to, Entry::Way::direct, position};
      parcel.begin = -1;
      parcel.direct = has_direct = true;
    } else {
      parcel.begin = round_up(end_, 64);
      end_ = parcel.begin + parcel.bytes;
    }
  }
  to_assist_ = {};
  if (has_direct && can_assist()) {
    entries[0].way = Entry::Way::assisted;
    to_assist_ = {assisted_from(parcels_[0].bytes), parcels_[0].bytes};
    member_.own_post().staged.store(0, std::memory_order_relaxed);
  }
  if (end_ > 0 || has_direct) lay_out_stream(entries);
  return at;
}

bool Outflow::can_assist() const {
  const Send& send = parcels_[0].sends[0];
  const Job& job = *member_.membership().job;
  return send.sender == Sender::idle && send.data.bytes >= assisted_min_bytes &&
         parcels_.size() == 1 && parcels_[0].sends.size() == 1 &&
         (send.to != everyone || member_.size == 2) && !job.crowded;
}

bool Outflow::assist() {
  if (to_assist_.size() == 0) return false;
  const Send& send = parcels_[0].sends[0];
  const int reader = send.to != everyone ? send.to : 1 - member_.rank;
  const std::int64_t receipt = least_taken(parcels_[0]);
  if (receipt < Entry::request) return false;
  const Range step{to_assist_.begin,
                   std::min(to_assist_.begin + direct_step_bytes, to_assist_.end)};
  member_.push(reader, receipt - Entry::request, send.data, step);
  to_assist_.begin = step.end;
  if (to_assist_.size() == 0) member_.own_post().staged.store(1, std::memory_order_release);
  return true;
}

void Outflow::lay_out_stream(Entry* entries) {
  Post& post = member_.own_post();
  stager_.begin();
  step_ = step_bytes(end_);
  flows_ = end_ > step_;
  const bool wraps = end_ > member_.board.ring_bytes();
  Entry::Way way = flows_ ? Entry::Way::flowing : Entry::Way::in_ring;
  if (wraps) way = Entry::Way::wrapping;
  for (std::size_t i = 0; i < parcels_.size(); ++i) {
    const Parcel& parcel = parcels_[i];
    if (parcel.begin >= 0) entries[i] = Entry{parcel.sends[0].to, way, parcel.begin};
    if (parcel.direct || (wraps && parcel.begin >= 0)) {
      each_reader(parcel, [&](int reader) {
        Board::receipt(post, reader).store(0, std::memory_order_relaxed);
      });
    }
  }
  stage();
}

std::int64_t Outflow::least_taken(const Parcel& parcel) const {
  std::int64_t least = std::numeric_limits<std::int64_t>::max();
  each_reader(parcel, [&](int reader) {
    // Acquire: the reader's loads are done before we write there again.
    least =
        std::min(least, Board::receipt(member_.own_post(), reader).load(std::memory_order_acquire));
  });
  return least;
}

void Outflow::reclaim() {
  for (; reclaiming_ < parcels_.size(); ++reclaiming_) {
    const Parcel& parcel = parcels_[reclaiming_];
    if (parcel.begin < 0) continue;
    freed_ = std::max(parcel.begin, least_taken(parcel));
    if (freed_ < parcel.begin + parcel.bytes) return;
  }
}

bool Outflow::stage() {
  if (staged_ == end_) return false;
  const std::int64_t ring_bytes = member_.board.ring_bytes();
  const std::int64_t stop = std::min({staged_ + step_, end_, round_up(staged_ + 1, ring_bytes)});
  if (stop > freed_ + ring_bytes) reclaim();
  if (stop > freed_ + ring_bytes) return false;
  Post& post = member_.own_post();
  std::byte* const ring = member_.board.ring(post);
  while (staged_ < stop) {
    const Parcel& parcel = parcels_[staging_];
    if (parcel.begin < 0 || send_ == parcel.sends.size()) {
      ++staging_;
      send_ = 0;
      continue;
    }
    staged_ = std::max(staged_, parcel.begin);
    const Region& data = parcel.sends[send_].data;
    const std::int64_t bytes = std::min(stop - staged_, data.bytes - send_offset_);
    stager_.pack(ring + staged_ % ring_bytes, data, send_offset_, bytes);
    staged_ += bytes;
    send_offset_ += bytes;
    if (send_offset_ == data.bytes) {
      ++send_;
      send_offset_ = 0;
    }
  }
  if (flows_) post.staged.store(staged_, std::memory_order_release);
  return true;
}

bool Outflow::is_done() {
  if (staged_ < end_) return false;
  for (; confirming_ < parcels_.size(); ++confirming_) {
    if (parcels_[confirming_].direct && least_taken(parcels_[confirming_]) != 1) return false;
  }
  return true;
}

void Outflow::count_traffic() {
  for (const Parcel& parcel : parcels_) {
    traffic_.sent += parcel.bytes * (parcel.sends[0].to == everyone ? member_.size - 1 : 1);
    if (!parcel.direct) traffic_.staged += parcel.bytes;
    traffic_.paths |= parcel.direct ? direct_path : (parcel.begin < 0 ? inline_path : staged_path);
  }
}

void Outflow::each_absent(const RankVisitor& visit) const {
  for (const Parcel& parcel : parcels_) {
    const bool holds_ring = staged_ < end_ && parcel.begin >= 0;
    if (!parcel.direct && !holds_ring) continue;
    each_reader(parcel, [&](int reader) {
      const std::int64_t receipt = Board::receipt(member_.own_post(), reader);
      if (parcel.direct ? receipt != 1 : receipt < parcel.begin + parcel.bytes) visit(reader);
    });
  }
}

}  // namespace shardwise::transport::shm
