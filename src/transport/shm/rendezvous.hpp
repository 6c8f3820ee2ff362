// How processes find each other and swap heap files. Rank 0 listens; the others call on it.
#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "transport/shm/job.hpp"

namespace shardwise::transport::shm {

struct Meeting {
  std::vector<Descriptor> heaps;      ///< By rank; none for this one.
  Address board = 0;                  ///< In rank 0's heap.
  std::shared_ptr<void> board_owner;  ///< On rank 0.
  bool crowded = false;
};

/// Takes up what the meeting gave. If it throws on any rank, the meeting fails on all.
using Settle = std::function<void(Meeting)>;

/// Returns once all `size` ranks have come. The name is free again from then on.
void meet(std::string_view name, int rank, int size, std::int64_t board_bytes, double timeout,
          const Settle& settle);

}  // namespace shardwise::transport::shm
