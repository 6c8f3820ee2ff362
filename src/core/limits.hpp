// The library's stated limits. docs/errors.md lists them for users.
#pragma once

#include <cstdint>

namespace shardwise {

// A group's control block grows with the square of this; it is sparse, but takes address space.
inline constexpr int max_ranks_per_host = 512;

// Messages that have arrived at one rank with no `recv` for them yet.
inline constexpr std::int64_t max_unmatched_messages = 65'536;
inline constexpr std::int64_t max_unmatched_bytes = std::int64_t{256} << 20;

}  // namespace shardwise
