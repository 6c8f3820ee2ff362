#include "transport/net/reducer.hpp"

#include <bit>

#include "transport/net/tuning.hpp"

namespace shardwise::transport::net {
namespace {

using Kind = Fold::Kind;

/// The half of `range` that a rank keeps at the level `bit`, cut at a cache line.
Range half_of(Range range, int rank, int bit) {
  const std::int64_t middle = range.begin + range.size() / 128 * 64;
  return (rank & bit) == 0 ? Range{range.begin, middle} : Range{middle, range.end};
}

/// What a rank still has of `bytes` after the levels below `bit`.
Range kept_below(std::int64_t bytes, int rank, int bit) {
  Range range{0, bytes};
  for (int level = 1; level < bit; level *= 2) range = half_of(range, rank, level);
  return range;
}

template <class Byte>
std::span<Byte> part_of(Byte* base, Range range, std::int64_t scale = 1) {
  return {base + scale * range.begin, base + scale * range.end};
}

}  // namespace

Verdict Reducer::run(Ballot ballot, const Fold& fold, Waiter& waiter) {
  fold_ = &fold;
  waiter_ = &waiter;
  in_ = Region(fold.in);
  out_ = Region(fold.out);
  scale_ = fold.reduction.accumulator().itemsize() / fold.reduction.dtype.itemsize();
  const bool is_small =
      scale_ * in_.bytes <=
      (fold.kind == Kind::shares ? riding_shares_bytes(circle_.size) : riding_fold_bytes);
  const bool rides = !scans() && circle_.size > 1 && is_small;
  if (rides) {
    std::byte* const partial = voter_.prepare_partial(fold.reduction, scale_ * in_.bytes);
    const std::byte* const loaded = load({0, in_.bytes}, partial);
    if (in_.bytes > 0 && loaded != partial) kernels::copy_bytes(partial, loaded, in_.bytes);
  } else {
    voter_.prepare({}, 0);
  }
  const Verdict verdict = voter_.vote(ballot, waiter);
  if (verdict != Verdict::agreed) return verdict;

  const bool doubles = scans() && (is_small || circle_.size <= max_doubling_scan_ranks);
  const bool halves = !scans() && fold.kind != Kind::shares && circle_.size > 1 &&
                      std::has_single_bit(static_cast<unsigned>(circle_.size));
  if (rides) {
    take_from_vote();
  } else if (doubles || halves) {
    const std::int64_t step = max_chunk_bytes / scale_;
    for (std::int64_t at = 0; at < in_.bytes; at += step) {
      const Range chunk{at, std::min(at + step, in_.bytes)};
      doubles ? scan(chunk) : by_halving(chunk);
    }
  } else {
    by_owners();
  }
  count_traffic();
  return verdict;
}

// Like the other transports, it counts what each rank needs of the others, not the messages.
void Reducer::count_traffic() {
  const int others = circle_.size - 1, rank = circle_.rank;
  std::int64_t sent = in_.bytes * others, received = out_.bytes * others;
  if (fold_->kind == Kind::root) sent = gets_result(rank) ? 0 : in_.bytes;
  if (fold_->kind == Kind::shares) sent = in_.bytes - out_.bytes;
  if (fold_->kind == Kind::all && scale_ * in_.bytes > riding_fold_bytes)
    sent = received = 2 * in_.bytes * others / circle_.size;
  if (scans()) {
    sent = in_.bytes * (others - rank);
    received = in_.bytes * rank;
  }
  traffic_.sent += sent;
  traffic_.received += received;
  traffic_.paths |= network_path;
}

void Reducer::send(int to, std::span<const std::byte> data, Memory memory) {
  if (!data.empty()) circle_.send(to, Channel::data, data, memory);
}

void Reducer::recv(int from, std::span<std::byte> buffer, Memory memory) {
  if (!buffer.empty()) circle_.recv(from, Channel::data, buffer, memory);
}

void Reducer::pair(const std::byte* left, const std::byte* right, std::byte* out,
                   std::int64_t bytes) const {
  const StandardFloatMode mode;
  kernels::table().pair(fold_->reduction.accumulator().code(), fold_->reduction.op)(
      left, right, out, nullptr, bytes);
}

void Reducer::take_from_vote() {
  if (!gets_result(circle_.rank) || out_.bytes == 0) return;
  std::byte* const result = scale_ == 1 ? voter_.total() : scratch_.get(riding_fold_bytes);
  kernels::Accumulator(fold_->reduction).finish(result, voter_.total(), in_.bytes, circle_.size);
  if (fold_->kind != Kind::shares) return kernels::unpack(out_, 0, result, in_.bytes);
  const View whole(result, fold_->in.dtype(), fold_->in.shape());
  kernels::copy(out_, Region(whole, fold_->axis, fold_->shares[circle_.rank]));
}

std::span<const std::byte> Reducer::piece(const Slice& slice, std::int64_t at, std::int64_t most,
                                          std::byte* room) {
  const std::int64_t bytes = std::clamp<std::int64_t>(slice.bytes.size() - at, 0, most);
  if (bytes == 0) return {};
  const std::int64_t offset = slice.bytes.begin + at;
  if (slice.region.contiguous())
    return part_of<const std::byte>(slice.region.data, {offset, offset + bytes});
  kernels::pack(room, slice.region, offset, bytes);
  return {room, room + bytes};
}

const std::byte* Reducer::load(Range chunk, std::byte* room) const {
  if (scale_ == 1) return piece({in_, chunk}, 0, chunk.size(), room).data();
  const kernels::Accumulator accumulator(fold_->reduction);
  std::array<std::byte, 4096> block;
  for (std::int64_t at = 0; at < chunk.size(); at += std::ssize(block)) {
    const auto values = piece({in_, chunk}, at, std::ssize(block), block.data());
    accumulator.begin(room + scale_ * at, values.data(), std::ssize(values));
  }
  return room;
}

std::int64_t Reducer::deal_shares() {
  const int size = circle_.size;
  shares_.clear();
  std::int64_t longest = 0;
  for (int owner = 0; owner < size; ++owner) {
    if (fold_->kind == Kind::shares) {
      const Region share(fold_->in, fold_->axis, fold_->shares[owner]);
      shares_.push_back({share, {0, share.bytes}});
    } else {
      const Range lines = even_part((in_.bytes + 63) / 64, size, owner);
      shares_.push_back(
          {in_, {std::min(64 * lines.begin, in_.bytes), std::min(64 * lines.end, in_.bytes)}});
    }
    longest = std::max(longest, shares_.back().bytes.size());
  }
  return longest;
}

void Reducer::by_owners() {
  const int rank = circle_.rank, size = circle_.size;
  const std::int64_t longest = deal_shares();
  const std::int64_t step = std::min(chunk_bytes(scans() ? 2 * size : size), round_up(longest, 64));
  std::byte* const incoming = scratch_.get((scans() ? 2 + scale_ : 2) * step * size);
  std::byte* const outgoing = incoming + step * size;
  inputs_.resize(size);
  for (std::int64_t at = 0; at < longest; at += step) {
    const auto own = piece(shares_[rank], at, step, outgoing + rank * step);
    for (int distance = 1; distance < size; ++distance) {
      const int from = (rank + size - distance) % size, to = (rank + distance) % size;
      inputs_[from] = incoming + from * step;
      recv(from, {incoming + from * step, own.size()}, Memory::own);
      send(to, piece(shares_[to], at, step, outgoing + to * step), Memory::callers);
    }
    wait();
    inputs_[rank] = own.data();
    const std::int64_t offset = shares_[rank].bytes.begin + at;
    const bool in_place = fold_->kind == Kind::shares && out_.contiguous() && !own.empty();
    std::byte* const result = in_place ? out_.data + offset : outgoing + rank * step;
    if (!own.empty()) {
      scans() ? scan_inputs(std::ssize(own), step, outgoing, outgoing + step * size)
              : kernels::Combiner(fold_->reduction)(inputs_, {&result, 1}, std::ssize(own));
    }
    if (gets_result(rank) && !in_place) kernels::unpack(out_, offset, result, std::ssize(own));
    if (fold_->kind != Kind::shares) share_results(at, step, outgoing);
  }
}

// As in `scan`, each rank's total takes in the whole block on its left, level by level.
void Reducer::scan_inputs(std::int64_t bytes, std::int64_t step, std::byte* results,
                          std::byte* totals) const {
  const int size = circle_.size, shift = fold_->kind == Kind::exclusive ? 1 : 0;
  const kernels::Accumulator accumulator(fold_->reduction);
  const auto total = [&](int rank) { return totals + rank * scale_ * step; };
  for (int rank = 0; rank < size; ++rank) accumulator.begin(total(rank), inputs_[rank], bytes);
  for (int bit = 1; bit < size; bit *= 2) {
    for (int rank = bit; rank < size; ++rank) {
      if ((rank & bit) != 0)
        pair(total(rank / bit * bit - 1), total(rank), total(rank), scale_ * bytes);
    }
  }
  // A tree of one contribution is a copy. It goes first, since an input may lie among the results.
  const bool first_is_copy = fold_->reduction.op != Op::mean;
  if (first_is_copy) std::memmove(results + shift * step, inputs_[0], bytes);
  for (int last = first_is_copy ? 1 : 0; last + shift < size; ++last)
    accumulator.finish(results + (last + shift) * step, total(last), bytes, last + 1);
}

// Each owner's result goes to its place in the first half of the scratch, and from there to `out`.
void Reducer::share_results(std::int64_t at, std::int64_t step, const std::byte* outgoing) {
  const int rank = circle_.rank;
  std::byte* const results = scratch_.get(0);
  const auto bytes_of = [&](int owner) {
    return std::clamp<std::int64_t>(shares_[owner].bytes.size() - at, 0, step);
  };
  for (int distance = 1; distance < circle_.size; ++distance) {
    const int peer = (rank + distance) % circle_.size;
    if (gets_result(rank))
      recv(peer, part_of(results + peer * step, {0, bytes_of(peer)}), Memory::own);
    const std::byte* const own = outgoing + (scans() ? peer : rank) * step;
    if (gets_result(peer)) send(peer, part_of(own, {0, bytes_of(rank)}), Memory::own);
  }
  wait();
  for (int owner = 0; owner < circle_.size && gets_result(rank); ++owner) {
    if (owner != rank)
      kernels::unpack(out_, shares_[owner].bytes.begin + at, results + owner * step,
                      bytes_of(owner));
  }
}

void Reducer::by_halving(Range chunk) {
  const int rank = circle_.rank;
  const std::int64_t bytes = chunk.size(),
                     room = round_up(std::min(max_chunk_bytes, scale_ * in_.bytes), 64);
  std::byte* const incoming = scratch_.get(3 * room);
  const bool in_place = gets_result(rank) && out_.contiguous();
  std::byte* const result = in_place ? out_.data + chunk.begin : incoming + 2 * room;
  std::byte* const totals = scale_ == 1 ? result : incoming + room;
  const std::byte* source = load(chunk, totals);
  Range kept{0, bytes};
  for (int bit = 1; bit < circle_.size; bit *= 2) {
    send(rank ^ bit, part_of(source, half_of(kept, rank ^ bit, bit), scale_), Memory::callers);
    kept = half_of(kept, rank, bit);
    recv(rank ^ bit, part_of(incoming, {0, kept.size()}, scale_), Memory::own);
    wait();
    const std::byte* const own = source + scale_ * kept.begin;
    const bool is_left = (rank & bit) == 0;
    pair(is_left ? own : incoming, is_left ? incoming : own, totals + scale_ * kept.begin,
         scale_ * kept.size());
    source = totals;
  }
  kernels::Accumulator(fold_->reduction)
      .finish(result + kept.begin, totals + scale_ * kept.begin, kept.size(), circle_.size);
  gather_halves(result, bytes, in_place ? Memory::callers : Memory::own);
  if (gets_result(rank) && !in_place) kernels::unpack(out_, chunk.begin, result, bytes);
}

// For a root, only the ranks that agree with it on the levels done so far still take part.
void Reducer::gather_halves(std::byte* result, std::int64_t bytes, Memory memory) {
  const int rank = circle_.rank;
  for (int bit = circle_.size / 2; bit > 0; bit /= 2) {
    const bool to_all = fold_->kind == Kind::all,
               hands_over = !to_all && ((rank ^ fold_->root) & bit) != 0;
    if (to_all || hands_over)
      send(rank ^ bit, part_of(result, kept_below(bytes, rank, 2 * bit)), memory);
    if (!hands_over)
      recv(rank ^ bit, part_of(result, kept_below(bytes, rank ^ bit, 2 * bit)), memory);
    wait();
    if (hands_over) return;
  }
}

// The tree over ranks 0 to r is r's own value joined, level by level, to each whole block on its
// left.
void Reducer::scan(Range chunk) {
  const int rank = circle_.rank, count = fold_->kind == Kind::inclusive ? rank + 1 : rank;
  const std::int64_t bytes = scale_ * chunk.size(),
                     room = round_up(std::min(max_chunk_bytes, scale_ * in_.bytes), 64);
  std::byte* const incoming = scratch_.get(4 * room);
  std::byte *const blocks = incoming + room, *const prefixes = blocks + room,
                   *const first = prefixes + room;
  const std::byte* block = load(chunk, blocks);
  // A tree of one contribution is a copy, so it is taken from the input before any widening.
  if (count == 1 && rank == 0) kernels::pack(first, in_, chunk.begin, chunk.size());
  bool has_prefix = fold_->kind == Kind::inclusive;
  if (has_prefix) kernels::copy_bytes(prefixes, block, bytes);
  if (fold_->kind == Kind::exclusive && scale_ > 1 && rank < 2 && circle_.size > 1) {
    rank == 0 ? send(1, piece({in_, chunk}, 0, chunk.size(), first), Memory::callers)
              : recv(0, part_of(first, {0, chunk.size()}), Memory::own);
  }
  for (int bit = 1; bit < circle_.size; bit *= 2) {
    const int partner = rank ^ bit;
    if (partner >= circle_.size) continue;
    send(partner, {block, block + bytes}, Memory::callers);
    recv(partner, {incoming, incoming + bytes}, Memory::own);
    wait();
    if (partner < rank)
      has_prefix ? pair(incoming, prefixes, prefixes, bytes)
                 : kernels::copy_bytes(prefixes, incoming, bytes);
    has_prefix = has_prefix || partner < rank;
    pair(partner < rank ? incoming : block, partner < rank ? block : incoming, blocks, bytes);
    block = blocks;
  }
  if (count == 0) return;
  std::byte* const result = scale_ == 1 ? prefixes : first;
  const bool is_copy = count == 1 && fold_->reduction.op != Op::mean;
  if (!is_copy)
    kernels::Accumulator(fold_->reduction).finish(result, prefixes, chunk.size(), count);
  kernels::unpack(out_, chunk.begin, result, chunk.size());
}

}  // namespace shardwise::transport::net
