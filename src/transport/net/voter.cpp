#include "transport/net/voter.hpp"

#include <bit>

#include "transport/net/tuning.hpp"

namespace shardwise::transport::net {
namespace {

/// Then the note and the luggage, each padded to 8 bytes. A rank with neither has no record.
struct Record {
  std::int32_t rank, note_bytes;
  std::int64_t luggage_bytes;

  [[nodiscard]] std::int64_t luggage_offset() const {
    return std::int64_t{sizeof(Record)} + round_up(note_bytes, 8);
  }
  [[nodiscard]] std::int64_t bytes() const { return luggage_offset() + round_up(luggage_bytes, 8); }
};

}  // namespace

struct Voter::Head {
  Ballot lowest, highest;
  std::int64_t partial_bytes, record_bytes;
};

Voter::Voter(Circle& circle)
    : circle_(circle),
      capacity_(round_up(128 + riding_fold_bytes +
                             circle.size * (128 + std::int64_t{max_note_bytes} +
                                            riding_multicast_bytes(circle.size)),
                         64)),
      own_(memory_.get(2 * capacity_)),
      theirs_(own_ + capacity_),
      said_(circle.size) {
  const int rank = circle.rank, size = circle.size;
  if (std::has_single_bit(static_cast<unsigned>(size))) {
    for (int bit = 1; bit < size; bit *= 2) steps_.push_back({Step::Kind::swap, rank ^ bit});
    return;
  }
  int bit = 1;
  for (; bit < size && (rank & bit) == 0; bit *= 2) {
    if (rank + bit < size) steps_.push_back({Step::Kind::merge, rank + bit});
  }
  if (rank != 0)
    steps_.insert(steps_.end(), {{Step::Kind::tell, rank - bit}, {Step::Kind::adopt, rank - bit}});
  for (bit /= 2; bit > 0; bit /= 2) {
    if (rank + bit < size) steps_.push_back({Step::Kind::tell, rank + bit});
  }
}

Voter::Head& Voter::head() const { return *reinterpret_cast<Head*>(own_); }
std::byte* Voter::total() const { return own_ + sizeof(Head); }
std::byte* Voter::records() const { return total() + round_up(head().partial_bytes, 8); }
std::int64_t Voter::message_bytes() const { return records() + head().record_bytes - own_; }

std::vector<int> Voter::partners() const {
  std::vector<int> ranks;
  ranks.reserve(steps_.size());
  for (const Step& step : steps_) ranks.push_back(step.peer);
  return ranks;
}

std::byte* Voter::prepare(Note note, std::int64_t luggage_bytes) {
  head() = {};
  if (note.empty() && luggage_bytes == 0) return nullptr;
  const Record record{circle_.rank, static_cast<std::int32_t>(note.size()), luggage_bytes};
  head().record_bytes = record.bytes();
  std::memset(records(), 0, record.bytes());
  std::memcpy(records(), &record, sizeof record);
  std::ranges::copy(note, records() + sizeof record);
  return records() + record.luggage_offset();
}

std::byte* Voter::prepare_partial(const kernels::Reduction& reduction, std::int64_t bytes) {
  head() = {.lowest = 0, .highest = 0, .partial_bytes = bytes, .record_bytes = 0};
  pair_ = kernels::table().pair(reduction.accumulator().code(), reduction.op);
  return total();
}

void Voter::merge(bool is_left) {
  Head& own = head();
  const Head& other = *reinterpret_cast<const Head*>(theirs_);
  own.lowest = std::min(own.lowest, other.lowest);
  own.highest = std::max(own.highest, other.highest);
  if (own.lowest != own.highest || own.lowest == refusal) {
    own.partial_bytes = own.record_bytes = 0;
    return;
  }
  const std::byte* const partial = theirs_ + sizeof(Head);
  if (own.partial_bytes > 0) {
    const StandardFloatMode mode;
    pair_(is_left ? total() : partial, is_left ? partial : total(), total(), nullptr,
          own.partial_bytes);
  }
  std::memcpy(records() + own.record_bytes, partial + round_up(other.partial_bytes, 8),
              other.record_bytes);
  own.record_bytes += other.record_bytes;
}

Verdict Voter::vote(Ballot ballot, Waiter& waiter) {
  head().lowest = head().highest = ballot;
  voting_ = true;
  for (const auto [kind, peer] : steps_) {
    if (kind != Step::Kind::tell)
      circle_.recv(peer, Channel::votes, {theirs_, theirs_ + capacity_}, Memory::own);
    if (kind == Step::Kind::swap || kind == Step::Kind::tell) {
      circle_.send(peer, Channel::votes, {own_, own_ + message_bytes()}, Memory::own);
    }
    waiter.wait(circle_);
    if (kind == Step::Kind::swap || kind == Step::Kind::merge) merge(circle_.rank < peer);
    if (kind == Step::Kind::adopt) std::swap(own_, theirs_);
  }
  voting_ = false;
  if (head().lowest == refusal) return Verdict::refused;
  if (head().lowest != head().highest) return Verdict::mismatch;
  index_records();
  return Verdict::agreed;
}

void Voter::index_records() {
  for (const int rank : speakers_) said_[rank] = {};
  speakers_.clear();
  for (const std::byte* at = records(); at < records() + head().record_bytes;) {
    const Record& record = *reinterpret_cast<const Record*>(at);
    said_[record.rank] = {
        {at + sizeof record, static_cast<std::size_t>(record.note_bytes)},
        {at + record.luggage_offset(), static_cast<std::size_t>(record.luggage_bytes)}};
    speakers_.push_back(record.rank);
    at += record.bytes();
  }
}

}  // namespace shardwise::transport::net
