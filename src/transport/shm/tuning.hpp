// The sizes at which the shared-memory transport changes its method.
#pragma once

#include <array>
#include <cstdint>

namespace shardwise::transport::shm {

inline constexpr std::int64_t inline_bytes = 2048;
inline constexpr std::int64_t direct_min_bytes = 4096;
inline constexpr std::int64_t ring_bytes = 256 * 1024;

/// Every size in bytes at which some call changes its method. The tests try both sides of each.
inline constexpr std::array thresholds = {inline_bytes, direct_min_bytes, ring_bytes};

}  // namespace shardwise::transport::shm
