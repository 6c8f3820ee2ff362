// Which CPUs each rank may run on.
#pragma once

#include <vector>

namespace shardwise::cli {

/// The kernel's numbers of some hardware threads.
using Cpus = std::vector<int>;

/// The CPUs that this process may use, with one entry for each physical core.
std::vector<Cpus> allowed_cores();

/// Equal, disjoint shares for `ranks` ranks: of whole cores if there are enough, else of hardware
/// threads. If there are too few of those too, every share is empty.
std::vector<Cpus> share_cores(const std::vector<Cpus>& cores, int ranks);

/// Confines the calling thread, and those that it starts. Returns false and sets errno on failure.
bool pin_to(const Cpus& cpus);

}  // namespace shardwise::cli
