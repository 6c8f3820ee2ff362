// The sizes at which the shared-memory transport changes its method.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/copy.hpp"

namespace shardwise::transport::shm {

inline constexpr std::int64_t kib = 1024;

// Data this small travels in the pair of cache lines that holds its flag.
inline constexpr std::int64_t inline_bytes = 112;

// Below this, copying through the ring is quicker than the second wait that direct access needs.
inline constexpr std::int64_t direct_min_bytes = 4 * kib;

// Short runs are better packed by the core that has them in its cache.
inline constexpr std::int64_t direct_min_run = 256;

// Where the kernel can copy between processes, it does from here up to the size at which a ring's
// streaming stores are quicker. Messages start sooner, since ranks can't trade their rings.
inline constexpr std::int64_t kernel_read_min_bytes = 32 * kib;
inline constexpr std::int64_t kernel_read_min_message_bytes = 16 * kib;

// From here up, a sender with nothing else to do writes half of a direct copy itself.
inline constexpr std::int64_t assisted_min_bytes = 8 * kib;

// Direct access goes in steps, so that a failure or Ctrl-C is noticed.
inline constexpr std::int64_t direct_step_bytes = 256 * kib;

// A pipeline's first step is small, so that the reader starts early, and its longest stays in L2.
inline constexpr std::int64_t min_step_bytes = 8 * kib;
inline constexpr std::int64_t max_step_bytes = 64 * kib;

constexpr std::int64_t step_bytes(std::int64_t total) {
  return std::clamp(total / 8 / kib * kib, min_step_bytes, max_step_bytes);
}

// A sender that has finished before its reader readies this much of its ring for a like call.
inline constexpr std::int64_t max_claimed_bytes = 9 * kib;

inline constexpr std::int64_t min_ring_bytes = 256 * kib;

/// Grows with the ranks, so that each has at least 2 KiB of a step.
constexpr std::int64_t ring_bytes(int ranks) { return std::max(min_ring_bytes, 8 * kib * ranks); }

// From here up, each rank combines a share of a staged all_reduce, and not the whole. Two ranks
// move as many bytes either way, so for them the second wait pays only once the arithmetic counts.
constexpr std::int64_t share_min_bytes(int ranks) {
  return ranks == 2 ? 64 * kib : direct_min_bytes;
}

/// Every size in bytes at which some call changes its method. The tests try both sides of each.
inline constexpr std::array thresholds = {inline_bytes,
                                          direct_min_run,
                                          direct_min_bytes,
                                          min_step_bytes,
                                          kernel_read_min_message_bytes,
                                          kernel_read_min_bytes,
                                          max_step_bytes,
                                          min_ring_bytes,
                                          kernels::streaming_min_bytes};

}  // namespace shardwise::transport::shm
