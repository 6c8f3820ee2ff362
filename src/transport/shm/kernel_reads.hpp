// Reads another process's private memory with process_vm_readv.
#pragma once

#include <sys/types.h>

#include <cstdint>

#include "core/region.hpp"

namespace shardwise::transport::shm {

/// Whether one copy by the kernel is quicker on this CPU than two through a ring.
bool kernel_reads_pay();

/// What lets other processes find out whether they can read this one.
struct Mark {
  /// `lasting_thread` ends only with its process.
  void set(pid_t lasting_thread);
  /// Also false if `thread` means another one here, as it does across PID namespaces.
  [[nodiscard]] bool is_readable() const;

  pid_t thread;  ///< The id to read the process by.
  std::uint64_t value;
  std::int64_t address;  ///< Of `value`, in its own process.
};

/// Fills a range of `into` from the same range of the bytes at `address`. Returns 0, or an errno.
int read_process(pid_t pid, std::int64_t address, const Region& into, Range bytes);

}  // namespace shardwise::transport::shm
