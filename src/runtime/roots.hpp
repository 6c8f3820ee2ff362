// What every group that isn't split from another has in common.
#pragma once

#include "collectives/group_state.hpp"
#include "core/settings.hpp"

namespace shardwise::runtime {

/// Before ranks meet: a bad setting raises here, and not in the middle of a call.
inline void check_settings() {
  kernels::table();
  settings::stall_report();
  settings::heap_size();
  settings::single_copy();
}

inline Group make_root_group(std::unique_ptr<transport::Transport> transport) {
  transport->trace = transport::Trace::open(transport->facts.rank);
  return detail::Access::make_group(std::move(transport));
}

}  // namespace shardwise::runtime
