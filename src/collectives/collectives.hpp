// The body of each collective, shared by the blocking and the started form.
#pragma once

#include "collectives/call.hpp"
#include "shardwise/options.hpp"

namespace shardwise::detail {

Array all_reduce(Call& call, const View& x, const AllReduceOptions& options);
Array reduce(Call& call, const View& x, const ReduceOptions& options);
Array scan(Call& call, const View& x, const ScanOptions& options);
Array reduce_scatter(Call& call, const View& x, const ReduceScatterOptions& options);

Array broadcast(Call& call, const View& x, const BroadcastOptions& options);
Array scatter(Call& call, const View& x, const ScatterOptions& options);

Array all_gather(Call& call, const View& x, const AllGatherOptions& options);
Array gather(Call& call, const View& x, const GatherOptions& options);
Array all_to_all(Call& call, const View& x, const AllToAllOptions& options);

inline Array barrier(Call& call) {
  call.vote();
  call.complete();
  return {};
}

// Pieces that they share.

/// What other ranks learn of the root's array.
struct Announced {
  DType dtype;
  Shape shape;
};

/// A round of its own.
Announced learn_from_root(Call& call, const View& x, int root);

/// Calls `visit(peer)` for every other rank, starting from the next, so that no rank is everyone's
/// first.
template <class Visit>
void each_peer(const Call& call, Visit visit) {
  for (int peer = call.rank + 1; peer < call.size; ++peer) visit(peer);
  for (int peer = 0; peer < call.rank; ++peer) visit(peer);
}

/// Each rank's range of `extent`, from checked `sizes` or an even split.
inline std::span<const Range> split_extent(Call& call, std::int64_t extent,
                                           std::span<const std::int64_t> sizes) {
  if (!sizes.empty()) require_sizes(sizes, call.size, extent);
  call.space.ranges.resize(call.size);
  split_into(call.space.ranges, extent, sizes);
  return call.space.ranges;
}

/// A result's shape may be known only after the vote. So that a wrong `out` still raises on every
/// rank, each note starts with a claim: a digest of its rank's `out`, or 0 if there is none.
using Claim = std::uint64_t;

inline Claim claim_for(const Call& call, DType dtype, const Shape& shape) {
  return (Digest() << dtype << shape << call.place.device().kind).value();
}

inline Claim claim_of(Call& call, const Output& out) {
  if (!out) return 0;
  call.place.write(out);
  return claim_for(call, out.dtype(), out.shape());
}

template <class ShapeOf>
void check_claims(Call& call, DType dtype, ShapeOf shape_of) {
  each_peer(call, [&](int peer) {
    const auto claim = call.note_as<Claim>(peer);
    if (claim != 0 && claim != claim_for(call, dtype, shape_of(peer))) call.vote();
  });
}

/// Throws on every rank unless each claim is true, and returns this rank's result.
/// `shape_of(rank)` is the shape of that rank's result.
template <class ShapeOf>
Array claimed_result(Call& call, const Output& out, DType dtype, ShapeOf shape_of) {
  // A rank whose own claim is false throws here, and so refuses in the vote that the others repeat.
  Array result = call.place.result(out, dtype, shape_of(call.rank));
  check_claims(call, dtype, shape_of);
  return result;
}

}  // namespace shardwise::detail
