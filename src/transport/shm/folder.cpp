#include "transport/shm/folder.hpp"

namespace shardwise::transport::shm {
namespace {

using Kind = Fold::Kind;
using Counts = Post::Counts;

/// The body of a fold's post. An address of -1 stands for memory that peers don't touch.
struct Addresses {
  Address in = -1, out = -1;
};

// Shares that are ranges of the row-major bytes need no region of their own.
bool splits_outermost(const Fold& fold) {
  for (int axis = 0; axis < fold.axis; ++axis) {
    if (fold.in.shape()[axis] != 1) return false;
  }
  return true;
}

}  // namespace

Folder::Folder(Member& member, Traffic& traffic)
    : member_(member), traffic_(traffic), peers_(member.size), inputs_(member.size) {}

bool Folder::gets_result(int rank) const {
  if (fold_->kind == Kind::root) return rank == fold_->root;
  return fold_->kind != Kind::exclusive || rank > 0;
}

// How many ranks, from 0 up, go into what `rank` combines.
int Folder::contributors(int rank) const {
  if (fold_->kind == Kind::inclusive) return rank + 1;
  if (fold_->kind == Kind::exclusive) return rank;
  return spreads_ || gets_result(rank) ? member_.size : 0;
}

// How many other ranks combine this rank's input, when it is a single part.
int Folder::readers() const {
  if (fold_->kind == Kind::root) return member_.rank != fold_->root ? 1 : 0;
  return member_.size - 1 - (fold_->kind == Kind::all ? 0 : member_.rank);
}

Verdict Folder::run(Ballot ballot, const Fold& fold, Waiter& waiter) {
  fold_ = &fold;
  in_ = Region(fold.in);
  out_ = Region(fold.out);
  member_.open_vote();
  member_.draft().ballot = ballot;
  member_.draft().note_bytes = 0;
  cut_parts();
  if (in_.bytes < direct_min_bytes) return run_small(waiter);

  const std::int64_t body_bytes = expose();
  choose_steps(true);
  staged_ = combined_ = collected_ = 0;
  peers_[member_.rank].slots = member_.board.ring(member_.own_post());
  for (const auto count : {&Counts::staged, &Counts::combined, &Counts::released})
    publish(count, 0);
  if (!direct_in_) stage();
  member_.cast(body_bytes);
  const Verdict verdict =
      await_verdict(member_, waiter, [&] { return !direct_in_ && staged_ < slots_ && stage(); });
  if (verdict != Verdict::agreed) return verdict;
  meet_peers();
  waiter.wait(*this);
  count_traffic(direct_in_);
  member_.finish_call();
  return verdict;
}

// All of the data goes with the vote, so the vote is the only wait.
Verdict Folder::run_small(Waiter& waiter) {
  const bool in_head = in_.bytes <= inline_bytes;
  std::byte* const staged =
      in_head ? member_.draft().body.data() : member_.board.ring(member_.own_post());
  std::int64_t at = 0, own_at = 0;
  for (const Part& part : parts_) {
    if (&part == &parts_[own_]) own_at = at;
    kernels::pack(staged + at, *part.region, part.offset, part.bytes);
    at += part.bytes;
  }
  member_.cast(in_head ? in_.bytes : 0);
  const Verdict verdict = await_verdict(member_, waiter, [] { return false; });
  if (verdict != Verdict::agreed) return verdict;

  const Part& own = parts_[own_];
  if (const int count = contributors(member_.rank); count > 0 && own.bytes > 0) {
    for (int rank = 0; rank < count; ++rank) {
      Post& post = member_.post(rank);
      inputs_[rank] = (in_head ? post.head.body.data() : member_.board.ring(post)) + own_at;
    }
    if (member_.rank < count) {
      inputs_[member_.rank] =
          own.region->contiguous() ? own.region->data + own.offset : staged + own_at;
    }
    std::byte* const result = out_.contiguous() ? out_.data : scratch_.get(direct_min_bytes);
    kernels::Combiner(fold_->reduction)({inputs_.data(), inputs_.data() + count}, {&result, 1},
                                        own.bytes);
    if (!out_.contiguous()) kernels::unpack(out_, 0, result, own.bytes);
  }
  count_traffic(false);
  member_.finish_call();
  return verdict;
}

void Folder::count_traffic(bool direct_in) {
  const std::int64_t own = parts_[own_].bytes, others = in_.bytes - own;
  const int count = contributors(member_.rank);
  std::int64_t sent = parts_.size() > 1 ? others : own * readers();
  std::int64_t received = own * (count - (member_.rank < count ? 1 : 0));
  if (!direct_in && sent > 0) traffic_.staged += parts_.size() > 1 ? others : own;
  if (spreads_) {
    sent += own * readers();
    if (gets_result(member_.rank)) received += others;
    if (serves_collectors_) traffic_.staged += own;
  }
  traffic_.sent += sent;
  traffic_.received += received;
}

void Folder::cut_parts() {
  const Fold& fold = *fold_;
  const int size = member_.size;
  spreads_ = (fold.kind == Kind::all || fold.kind == Kind::root) && size > 1 &&
             in_.bytes >= share_min_bytes(size);
  own_ = spreads_ || fold.kind == Kind::shares ? member_.rank : 0;
  parts_.clear();
  if (spreads_) {
    // In whole cache lines, which no element straddles.
    const std::int64_t lines = (in_.bytes + 63) / 64;
    for (int rank = 0; rank < size; ++rank) {
      const Range range = even_part(lines, size, rank);
      const std::int64_t begin = std::min(64 * range.begin, in_.bytes);
      parts_.push_back({&in_, begin, std::min(64 * range.end, in_.bytes) - begin});
    }
  } else if (fold.kind != Kind::shares) {
    parts_.push_back({&in_, 0, in_.bytes});
  } else if (splits_outermost(fold) || in_.bytes == 0) {
    const std::int64_t row = in_.bytes > 0 ? in_.bytes / fold.in.shape()[fold.axis] : 0;
    for (const Range share : fold.shares) {
      parts_.push_back({&in_, share.begin * row, share.size() * row});
    }
  } else {
    shares_.resize(size);
    for (int rank = 0; rank < size; ++rank) {
      shares_[rank] = Region(fold.in, fold.axis, fold.shares[rank]);
      parts_.push_back({&shares_[rank], 0, shares_[rank].bytes});
    }
  }
}

std::int64_t Folder::expose() {
  const bool ranges = parts_[0].region == &in_ && in_.contiguous();
  // With a single part, peers would read an input that this rank is overwriting.
  const bool overwritten = !spreads_ && in_.data == out_.data;
  const bool is_read = parts_.size() > 1 || readers() > 0;
  Addresses addresses;
  if (ranges && is_read && !overwritten) addresses.in = member_.address_of(in_.data).value_or(-1);
  if (spreads_ && gets_result(member_.rank) && out_.contiguous()) {
    addresses.out = member_.address_of(out_.data).value_or(-1);
  }
  direct_in_ = addresses.in >= 0;
  direct_out_ = addresses.out >= 0;
  if (direct_in_) member_.note_exposed(in_.data);
  if (direct_out_) member_.note_exposed(out_.data);
  std::memcpy(member_.draft().body.data(), &addresses, sizeof addresses);
  return sizeof addresses;
}

void Folder::choose_steps(bool uses_slots) {
  const std::int64_t parts = std::ssize(parts_), ring = member_.board.ring_bytes();
  const std::int64_t longest = std::ranges::max(parts_, {}, &Part::bytes).bytes;
  const std::int64_t slot = std::clamp(2 * kib * parts, step_bytes(in_.bytes), ring / 4);
  uses_slots_ = uses_slots;
  piece_ = uses_slots ? slot / parts / 64 * 64 : direct_step_bytes;
  slots_ = ring / (piece_ * parts);
  steps_ = (longest + piece_ - 1) / piece_;
}

void Folder::meet_peers() {
  visited_.clear();
  serves_collectors_ = false;
  bool all_direct = true;
  const int count = contributors(member_.rank);
  for (int rank = 0; rank < member_.size; ++rank) {
    Post& post = member_.post(rank);
    Addresses theirs;
    std::memcpy(&theirs, post.head.body.data(), sizeof theirs);
    const bool collects = spreads_ && gets_result(rank) && theirs.out < 0;
    all_direct = all_direct && theirs.in >= 0 && !collects;
    if (rank == member_.rank) {
      collects_ = collects;
      continue;
    }
    serves_collectors_ = serves_collectors_ || collects;
    Peer& peer = peers_[rank];
    peer.slots = member_.board.ring(post);
    peer.in = theirs.in >= 0 && rank < count ? member_.reach(rank, theirs.in) : nullptr;
    peer.out = theirs.out >= 0 ? member_.reach(rank, theirs.out) : nullptr;
    if (peer.in != nullptr || peer.out != nullptr) visited_.push_back(rank);
    traffic_.direct += parts_[own_].bytes * ((peer.in != nullptr) + (peer.out != nullptr));
  }
  if (all_direct) choose_steps(false);
  // Writing over what was just read costs no extra fetch, so it stays cached.
  store_ = in_.data == out_.data ? kernels::Store::cached
                                 : kernels::store_for(spreads_ ? in_.bytes : out_.bytes);
}

std::int64_t Folder::piece_bytes(const Part& part, std::int64_t step) const {
  return std::clamp<std::int64_t>(part.bytes - step * piece_, 0, piece_);
}

std::byte* Folder::cell(int rank, std::int64_t step, int part) const {
  return peers_[rank].slots + (step % slots_ * std::ssize(parts_) + part) * piece_;
}

void Folder::publish(std::atomic<std::int64_t> Counts::*count, std::int64_t value) const {
  (member_.own_post().counts.*count).store(value, std::memory_order_release);
}

bool Folder::has(int rank, std::atomic<std::int64_t> Counts::*count, std::int64_t value) const {
  return value <= 0 || (member_.post(rank).counts.*count).load(std::memory_order_acquire) >= value;
}

// Also claims the step's slot, for results, when there is nothing to stage.
bool Folder::stage() {
  if (staged_ == steps_) return false;
  if (!uses_slots_) {
    staged_ = steps_;
    return true;
  }
  for (int rank = 0; rank < member_.size; ++rank) {
    if (!has(rank, &Counts::released, staged_ - slots_ + 1)) return false;
  }
  for (int index = 0; index < std::ssize(parts_) && !direct_in_; ++index) {
    const Part& part = parts_[index];
    const bool for_others = parts_.size() > 1 ? index != own_ : readers() > 0;
    if (!for_others && part.region->contiguous()) continue;
    kernels::pack(cell(member_.rank, staged_, index), *part.region, part.offset + staged_ * piece_,
                  piece_bytes(part, staged_));
  }
  publish(&Counts::staged, ++staged_);
  return true;
}

void Folder::gather_inputs(std::int64_t at) {
  const Region& own = *parts_[own_].region;
  for (int rank = 0; rank < contributors(member_.rank); ++rank) {
    const std::byte* direct = peers_[rank].in;
    if (rank == member_.rank) direct = own.contiguous() ? own.data : nullptr;
    inputs_[rank] = direct != nullptr ? direct + at : cell(rank, combined_, own_);
  }
}

bool Folder::combine() {
  if (combined_ == staged_) return false;
  const Part& part = parts_[own_];
  const int count = contributors(member_.rank);
  if (const std::int64_t bytes = piece_bytes(part, combined_); bytes > 0 && count > 0) {
    for (int rank = 0; rank < count; ++rank) {
      // The first step came with the vote.
      const bool waits = combined_ > 0 && rank != member_.rank && peers_[rank].in == nullptr;
      if (waits && !has(rank, &Counts::staged, combined_ + 1)) return false;
    }
    const std::int64_t at = part.offset + combined_ * piece_;
    const std::int64_t out_at = spreads_ ? at : combined_ * piece_;
    gather_inputs(at);
    outputs_.clear();
    const bool keeps = gets_result(member_.rank);
    if (keeps) outputs_.push_back(out_.contiguous() ? out_.data + out_at : scratch_.get(piece_));
    for (const int rank : visited_) {
      if (peers_[rank].out != nullptr) outputs_.push_back(peers_[rank].out + out_at);
    }
    const std::size_t streamed =
        store_ == kernels::Store::streaming && out_.contiguous() ? outputs_.size() : 0;
    if (serves_collectors_) outputs_.push_back(cell(member_.rank, combined_, own_));
    const auto work = [&] {
      kernels::Combiner(fold_->reduction)({inputs_.data(), inputs_.data() + count}, outputs_, bytes,
                                          streamed);
    };
    visited_.empty() ? work() : member_.visit(visited_, work);
    if (keeps && !out_.contiguous()) kernels::unpack(out_, out_at, outputs_[0], bytes);
  }
  publish(&Counts::combined, ++combined_);
  if (!collects_) publish(&Counts::released, collected_ = combined_);
  return true;
}

bool Folder::collect() {
  if (collected_ == combined_) return false;
  for (int rank = 0; rank < member_.size; ++rank) {
    if (!has(rank, &Counts::combined, collected_ + 1)) return false;
  }
  for (int rank = 0; rank < member_.size; ++rank) {
    const Part& part = parts_[rank];
    if (rank == member_.rank) continue;
    kernels::unpack(out_, part.offset + collected_ * piece_, cell(rank, collected_, rank),
                    piece_bytes(part, collected_), store_);
  }
  publish(&Counts::released, ++collected_);
  return true;
}

Progress Folder::poll() {
  bool moved = stage();
  moved |= combine();
  moved |= collect();
  bool done = collected_ == steps_;
  for (int rank = 0; done && (direct_in_ || direct_out_) && rank < member_.size; ++rank) {
    done = has(rank, &Counts::combined, steps_);
  }
  return progress(done, moved);
}

// A rank that has released every step owes nothing more.
void Folder::each_absent(const RankVisitor& visit) {
  for (int rank = 0; rank < member_.size; ++rank) {
    if (rank != member_.rank && !has(rank, &Counts::released, steps_)) visit(rank);
  }
}

}  // namespace shardwise::transport::shm
