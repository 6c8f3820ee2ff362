// The sizes at which the network transport changes its method.
#pragma once

#include <algorithm>
#include <cstdint>

namespace shardwise::transport::net {

// A reduction up to here rides in the vote's messages: log2(ranks) times the data, and no more
// steps.
inline constexpr std::int64_t riding_fold_bytes = 65536;

// A reduce_scatter that rides sends the whole array where shares would do. On 2 and 4 ranks that
// took over twice MPI's time at 64 KiB.
constexpr std::int64_t riding_shares_bytes(int ranks) {
  return std::min(std::int64_t{8192} * ranks, riding_fold_bytes);
}

// A scan by recursive doubling sends log2(ranks) times the array. With more ranks than this, a
// long one goes by owners, which sends it twice.
inline constexpr int max_doubling_scan_ranks = 4;

// Other data rides too if all ranks' shares together stay small. Every rank gets all of it, so the
// allowance is lower for data that only one of them wants.
constexpr std::int64_t riding_multicast_bytes(int ranks) { return std::max(262144 / ranks, 256); }
constexpr std::int64_t riding_addressed_bytes(int ranks) { return 32768 / ranks; }

// Longer transfers go in chunks, which bounds the buffers and keeps counts within MPI's int.
inline constexpr std::int64_t max_chunk_bytes = std::int64_t{2} << 20;

/// When a rank has a chunk in flight to and from each other rank. Between two ranks over TCP, 1 MiB
/// was a little faster than 2 or 4.
constexpr std::int64_t chunk_bytes(int ranks) {
  return std::clamp<std::int64_t>(2 * max_chunk_bytes / ranks / 64 * 64, 4096, 1 << 20);
}

// A tree's ranks forward one chunk while they receive the next.
inline constexpr std::int64_t tree_chunk_bytes = 524288;

}  // namespace shardwise::transport::net
