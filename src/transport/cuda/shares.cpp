#include "transport/cuda/shares.hpp"

#include "core/system.hpp"

namespace shardwise::transport::cuda {
namespace {

using Kind = Fold::Kind;

// Even shares begin at multiples of this, so that their accesses are as aligned as the array's.
constexpr std::int64_t share_unit = 512;

// Of all ranks' contributions to one step, which bounds the scratch memory.
constexpr std::int64_t step_bytes = std::int64_t{128} << 20;

}  // namespace

Shares::Shares(kernels::Queue& queue, const Fold& fold, const Transport::Facts& facts)
    : queue_(queue), fold_(fold), rank_(facts.rank), size_(facts.size) {
  if (fold.kind == Kind::shares) {
    pack_shares();
  } else {
    in = queue.packed(Region(fold.in));
    const std::int64_t bytes = fold.in.nbytes();
    for (int rank = 0; rank < size_; ++rank) {
      const Range units = even_part(round_up(bytes, share_unit) / share_unit, size_, rank);
      ranges_.push_back(
          {std::min(units.begin * share_unit, bytes), std::min(units.end * share_unit, bytes)});
    }
  }
  if (gets(rank_, rank_) && fold.out.nbytes() > 0) out = queue.room_for(Region(fold.out));
}

void Shares::pack_shares() {
  const auto share = [&](int rank) { return Region(fold_.in, fold_.axis, fold_.shares[rank]); };
  in = static_cast<const std::byte*>(fold_.in.data());
  bool in_order = true;
  Range range;
  for (int rank = 0; rank < size_; ++rank) {
    const Region part = share(rank);
    ranges_.push_back(range = {range.end, range.end + part.bytes});
    in_order =
        in_order && (part.bytes == 0 || (part.contiguous() && part.data == in + range.begin));
  }
  if (in_order) return;
  std::byte* const packed = queue_.scratch(range.end);
  for (int rank = 0; rank < size_; ++rank) {
    queue_.copy(Region(packed + of(rank).begin, of(rank).size()), share(rank));
  }
  in = packed;
}

bool Shares::gets(int receiver, int combiner) const {
  if (fold_.kind == Kind::root) return receiver == fold_.root;
  if (fold_.kind == Kind::shares) return receiver == combiner;
  return fold_.kind != Kind::exclusive || receiver > 0;
}

std::int64_t Shares::out_offset(int combiner) const {
  return fold_.kind == Kind::shares ? 0 : of(combiner).begin;
}

void Shares::combine(std::span<const std::byte* const> inputs, std::span<std::byte* const> outputs,
                     std::int64_t bytes) const {
  const std::int64_t count = bytes / fold_.reduction.dtype.itemsize();
  if (fold_.kind != Kind::inclusive && fold_.kind != Kind::exclusive) {
    std::vector<std::byte*> wanted(outputs.begin(), outputs.end());
    std::erase(wanted, nullptr);
    return queue_.combine({fold_.reduction, size_}, inputs, wanted, count);
  }
  // From the last rank down, so that no output replaces an input that is still needed.
  for (int rank = size_ - 1; rank >= 0; --rank) {
    const int taken = fold_.kind == Kind::inclusive ? rank + 1 : rank;
    if (taken == 0) continue;
    queue_.combine({fold_.reduction, taken}, inputs.first(taken), outputs.subspan(rank, 1), count);
  }
}

void Shares::settle() const {
  if (out != nullptr) queue_.settle(Region(fold_.out), out);
}

void Shares::fold_by(const Exchange& exchange) const {
  const std::int64_t longest = std::ranges::max(ranges_, {}, &Range::size).size();
  const std::int64_t step = round_up(std::min(longest, step_bytes / size_), share_unit);
  const bool scans = fold_.kind == Kind::inclusive || fold_.kind == Kind::exclusive;
  std::byte* const slots = queue_.scratch(size_ * step);
  std::vector<const std::byte*> inputs(size_);
  std::vector<std::byte*> outputs(size_);
  std::vector<Send> sends;
  std::vector<Recv> recvs;
  for (std::int64_t done = 0; done < longest; done += step) {
    const auto bytes_of = [&](int rank) {
      return std::clamp<std::int64_t>(of(rank).size() - done, 0, step);
    };
    const auto part_of = [&](const std::byte* base, std::int64_t offset, int rank) {
      return bytes_of(rank) > 0 ? Region(base + offset + done, bytes_of(rank)) : Region();
    };
    const std::int64_t own = bytes_of(rank_);
    // A rank's slot holds its contribution, and in a scan then its result.
    std::byte* const result =
        gets(rank_, rank_) ? part_of(out, out_offset(rank_), rank_).data : slots + rank_ * step;
    for (int rank = 0; rank < size_; ++rank) {
      const Region theirs = part_of(in, of(rank).begin, rank);
      inputs[rank] = rank == rank_ ? theirs.data : slots + rank * step;
      outputs[rank] = scans ? slots + rank * step : nullptr;
      if (rank == rank_) continue;
      sends.emplace_back(rank, theirs);
      recvs.emplace_back(rank, Region(inputs[rank], own));
    }
    outputs[rank_] = result;
    exchange(std::exchange(sends, {}), std::exchange(recvs, {}));
    if (own > 0) combine(inputs, outputs, own);
    if (fold_.kind == Kind::shares) continue;
    for (int rank = 0; rank < size_; ++rank) {
      if (rank == rank_) continue;
      if (gets(rank, rank_)) sends.emplace_back(rank, Region(scans ? outputs[rank] : result, own));
      if (gets(rank_, rank)) recvs.emplace_back(rank, part_of(out, out_offset(rank), rank));
    }
    exchange(std::exchange(sends, {}), std::exchange(recvs, {}));
  }
  settle();
}

}  // namespace shardwise::transport::cuda
