#include "transport/shm/folder.hpp"

namespace shardwise::transport::shm {
namespace {

using Kind = Fold::Kind;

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
  // When one of two ranks reduces, the other only stages, and the two halves of the work overlap.
  const bool is_one_way = fold.kind == Kind::root && member_.size == 2;
  cut_parts(can_spread() && !is_one_way && in_.bytes >= share_min_bytes(member_.size));
  if (in_.bytes < direct_min_bytes) return run_small(waiter);

  for (int rank = 0; rank < member_.size; ++rank) {
    Post& post = member_.post(rank);
    peers_[rank] = {member_.board.ring(post), reinterpret_cast<Status*>(post.head.body.data()),
                    nullptr, nullptr};
  }
  posted_ = nullptr;
  stager_.begin();
  expose();
  choose_steps(true);
  // A rank whose arrays peers can reach may turn out to have nothing to stage.
  const bool stages_early = own_status_.in < 0;
  if (stages_early) stage();
  std::memcpy(member_.draft().body.data(), &own_status_, sizeof own_status_);
  member_.cast(sizeof own_status_);
  posted_ = peers_[member_.rank].status;
  const Verdict verdict = await_verdict(
      member_, waiter, [&] { return stages_early && own_status_.staged < slots_ && stage(); });
  if (verdict != Verdict::agreed) return verdict;
  meet_peers();
  waiter.wait(*this);
  count_traffic(direct_in_);
  if (!visited_.empty() || direct_in_ || direct_out_) traffic_.paths |= direct_path;
  if (uses_slots_) traffic_.paths |= staged_path;
  if (uses_slots_ && contributors(member_.rank) == 0) claim_lines(member_.next_ring(), in_.bytes);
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
  } else if (!in_head) {
    claim_lines(member_.next_ring(), in_.bytes);
  }
  count_traffic(false);
  traffic_.paths |= in_head ? inline_path : staged_path;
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

bool Folder::can_spread() const {
  return (fold_->kind == Kind::all || fold_->kind == Kind::root) && member_.size > 1;
}

void Folder::cut_parts(bool spreads) {
  const Fold& fold = *fold_;
  const int size = member_.size;
  spreads_ = spreads;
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

void Folder::expose() {
  own_status_ = {};
  direct_in_ = false;
  if (parts_[0].region == &in_ && in_.contiguous() && member_.size > 1) {
    own_status_.in = member_.address_of(in_.data).value_or(-1);
  }
  if (gets_result(member_.rank) && out_.contiguous()) {
    own_status_.out = member_.address_of(out_.data).value_or(-1);
  }
  if (own_status_.in >= 0) member_.note_exposed(in_.data);
  if (own_status_.out >= 0) member_.note_exposed(out_.data);
}

// With a single part, peers can't read an input that its rank is overwriting.
Address Folder::direct_input(const Status& status) const {
  return spreads_ || status.in != status.out ? status.in : -1;
}

bool Folder::all_are_direct() const {
  for (int rank = 0; rank < member_.size; ++rank) {
    const Status& status = rank == member_.rank ? own_status_ : *peers_[rank].status;
    if (can_spread() ? status.in < 0 || (gets_result(rank) && status.out < 0)
                     : direct_input(status) < 0)
      return false;
  }
  return true;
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
  if (all_are_direct()) {
    if (can_spread() && !spreads_) cut_parts(true);
    choose_steps(false);
  }
  direct_in_ = direct_input(own_status_) >= 0;
  direct_out_ = spreads_ && own_status_.out >= 0;
  collects_ = spreads_ && gets_result(member_.rank) && !direct_out_;
  serves_collectors_ = false;
  visited_.clear();
  for (int rank = 0; rank < member_.size; ++rank) {
    if (rank == member_.rank) continue;
    Peer& peer = peers_[rank];
    const Address in = rank < contributors(member_.rank) ? direct_input(*peer.status) : -1;
    const Address out = spreads_ ? peer.status->out : -1;
    if (in >= 0) peer.in = member_.reach(rank, in);
    if (out >= 0) peer.out = member_.reach(rank, out);
    if (in >= 0 || out >= 0) visited_.push_back(rank);
    serves_collectors_ = serves_collectors_ || (spreads_ && gets_result(rank) && out < 0);
    traffic_.direct += parts_[own_].bytes * ((in >= 0 ? 1 : 0) + (out >= 0 ? 1 : 0));
  }
  // Writing over what was just read costs no extra fetch, so it stays cached.
  store_ = in_.data == out_.data ? kernels::Store::cached
                                 : kernels::store_for(spreads_ ? in_.bytes : out_.bytes);
}

std::int64_t Folder::piece_bytes(const Part& part, std::int64_t step) const {
  return std::clamp<std::int64_t>(part.bytes - step * piece_, 0, piece_);
}

std::byte* Folder::cell(int rank, std::int64_t step, int part) const {
  // Two ranks trade rings at each lap, as they trade posts.
  if (member_.size == 2) rank ^= static_cast<int>(step / slots_ & 1);
  return peers_[rank].ring + (step % slots_ * std::ssize(parts_) + part) * piece_;
}

void Folder::publish(Count count, std::int64_t value) {
  own_status_.*count = value;
  if (posted_ != nullptr) std::atomic_ref(posted_->*count).store(value, std::memory_order_release);
}

bool Folder::has(int rank, Count count, std::int64_t value) const {
  if (rank == member_.rank || value <= 0) return own_status_.*count >= value;
  return std::atomic_ref(peers_[rank].status->*count).load(std::memory_order_acquire) >= value;
}

// Also claims the step's slot, for results, when there is nothing to stage.
bool Folder::stage() {
  const std::int64_t step = own_status_.staged;
  if (step == steps_) return false;
  if (!uses_slots_) {
    own_status_.staged = steps_;
    return true;
  }
  for (int rank = 0; rank < member_.size; ++rank) {
    if (!has(rank, &Status::released, step - slots_ + 1)) return false;
  }
  for (int index = 0; index < std::ssize(parts_) && !direct_in_; ++index) {
    const Part& part = parts_[index];
    const bool for_others = parts_.size() > 1 ? index != own_ : readers() > 0;
    if (!for_others && part.region->contiguous()) continue;
    stager_.pack(cell(member_.rank, step, index), *part.region, part.offset + step * piece_,
                 piece_bytes(part, step));
  }
  publish(&Status::staged, step + 1);
  return true;
}

void Folder::gather_inputs(std::int64_t at) {
  const Region& own = *parts_[own_].region;
  for (int rank = 0; rank < contributors(member_.rank); ++rank) {
    const std::byte* direct = peers_[rank].in;
    if (rank == member_.rank) direct = own.contiguous() ? own.data : nullptr;
    inputs_[rank] = direct != nullptr ? direct + at : cell(rank, own_status_.combined, own_);
  }
}

bool Folder::combine() {
  const std::int64_t step = own_status_.combined;
  if (step == own_status_.staged) return false;
  const Part& part = parts_[own_];
  const int count = contributors(member_.rank);
  if (const std::int64_t bytes = piece_bytes(part, step); bytes > 0 && count > 0) {
    for (int rank = 0; rank < count; ++rank) {
      if (peers_[rank].in == nullptr && !has(rank, &Status::staged, step + 1)) return false;
    }
    const std::int64_t at = part.offset + step * piece_;
    const std::int64_t out_at = spreads_ ? at : step * piece_;
    gather_inputs(at);
    outputs_.clear();
    const bool keeps = gets_result(member_.rank);
    if (keeps) outputs_.push_back(out_.contiguous() ? out_.data + out_at : scratch_.get(piece_));
    for (const int rank : visited_) {
      if (peers_[rank].out != nullptr) outputs_.push_back(peers_[rank].out + out_at);
    }
    const std::size_t streamed =
        store_ == kernels::Store::streaming && out_.contiguous() ? outputs_.size() : 0;
    if (serves_collectors_) outputs_.push_back(cell(member_.rank, step, own_));
    const auto work = [&] {
      kernels::Combiner(fold_->reduction)({inputs_.data(), inputs_.data() + count}, outputs_, bytes,
                                          streamed);
    };
    visited_.empty() ? work() : member_.visit(visited_, work);
    if (keeps && !out_.contiguous()) kernels::unpack(out_, out_at, outputs_[0], bytes);
  }
  publish(&Status::combined, step + 1);
  if (!collects_) publish(&Status::released, step + 1);
  return true;
}

bool Folder::collect() {
  const std::int64_t step = own_status_.released;
  if (step == own_status_.combined) return false;
  for (int rank = 0; rank < member_.size; ++rank) {
    if (!has(rank, &Status::combined, step + 1)) return false;
  }
  for (int rank = 0; rank < member_.size; ++rank) {
    const Part& part = parts_[rank];
    if (rank == member_.rank) continue;
    kernels::unpack(out_, part.offset + step * piece_, cell(rank, step, rank),
                    piece_bytes(part, step), store_);
  }
  publish(&Status::released, step + 1);
  return true;
}

Progress Folder::poll() {
  bool moved = stage();
  moved |= combine();
  moved |= collect();
  bool done = own_status_.released == steps_;
  for (int rank = 0; done && (direct_in_ || direct_out_) && rank < member_.size; ++rank) {
    done = has(rank, &Status::combined, steps_);
  }
  return progress(done, moved);
}

// A rank that has released every step owes nothing more.
void Folder::each_absent(const RankVisitor& visit) {
  for (int rank = 0; rank < member_.size; ++rank) {
    if (rank != member_.rank && !has(rank, &Status::released, steps_)) visit(rank);
  }
}

}  // namespace shardwise::transport::shm
