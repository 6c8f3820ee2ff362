// How processes find each other and swap heap files. Rank 0 listens; the others call on it.
#pragma once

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

/// Returns once all `size` ranks have come. The name is free again from then on.
Meeting meet(std::string_view name, int rank, int size, std::int64_t board_bytes, double timeout);

}  // namespace shardwise::transport::shm
