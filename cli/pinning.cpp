#include "pinning.hpp"

#include <sched.h>

#include <array>
#include <fstream>
#include <map>
#include <string>

#include "posix.hpp"

namespace shardwise::cli {
namespace {

// One cpu_set_t holds 1,024 CPUs, and the kernel can be built for 8,192.
using Mask = std::array<cpu_set_t, 8>;

// A core is named by its lowest hardware thread. Without sysfs, each CPU counts as a core.
int core_of(int cpu) {
  std::ifstream siblings("/sys/devices/system/cpu/cpu" + std::to_string(cpu) +
                         "/topology/thread_siblings_list");
  int lowest = 0;
  return siblings >> lowest ? lowest : cpu;
}

std::vector<Cpus> one_by_one(const std::vector<Cpus>& cores) {
  std::vector<Cpus> threads;
  for (const Cpus& core : cores) {
    for (const int cpu : core) threads.push_back({cpu});
  }
  return threads;
}

}  // namespace

std::vector<Cpus> allowed_cores() {
  Mask mask{};
  checked(sched_getaffinity(0, sizeof mask, mask.data()), "cannot read the allowed cores");
  std::map<int, Cpus> by_core;
  for (int cpu = 0; cpu < static_cast<int>(mask.size()) * CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) by_core[core_of(cpu)].push_back(cpu);
  }
  std::vector<Cpus> cores;
  cores.reserve(by_core.size());
  for (auto& entry : by_core) cores.push_back(std::move(entry.second));
  return cores;
}

std::vector<Cpus> share_cores(const std::vector<Cpus>& cores, int ranks) {
  std::vector<Cpus> shares(static_cast<std::size_t>(ranks));
  const std::vector<Cpus> units = cores.size() >= shares.size() ? cores : one_by_one(cores);
  const std::size_t each = units.size() / shares.size();
  for (std::size_t unit = 0; unit < each * shares.size(); ++unit) {
    Cpus& share = shares[unit / each];
    share.insert(share.end(), units[unit].begin(), units[unit].end());
  }
  return shares;
}

bool pin_to(const Cpus& cpus) {
  Mask mask{};
  for (const int cpu : cpus) CPU_SET_S(cpu, sizeof mask, mask.data());
  return sched_setaffinity(0, sizeof mask, mask.data()) == 0;
}

}  // namespace shardwise::cli
