// The ranks that started together on one host: how they reach each other's memory, and whether they
// live. A group and all that are split from it share one Job.
#pragma once

#include <cerrno>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "core/region.hpp"
#include "core/system.hpp"
#include "transport/shm/activity.hpp"

namespace shardwise::transport::shm {

/// Where some memory is, in a form that the job's other ranks can use.
using Address = std::int64_t;

class Job {
 public:
  Job(std::string_view kind, bool outnumbers_cores) : name(kind), crowded(outnumbers_cores) {}
  virtual ~Job() = default;

  const std::string_view name;
  const bool crowded;

  /// Nothing if only this rank can reach the memory.
  [[nodiscard]] virtual std::optional<Address> expose(const void* memory) const = 0;
  /// What the job's rank `member` exposed.
  virtual std::byte* reach(int member, Address address) = 0;
  /// Whether this rank can `read` all the others.
  [[nodiscard]] virtual bool reads_private_memory() const { return false; }
  /// Fills a range of `into` from any memory of the job's rank `member`. Returns 0, or an errno.
  virtual int read(int /*member*/, Address /*address*/, const Region& /*into*/, Range /*bytes*/) {
    return ENOSYS;
  }
  /// Zeros that can be exposed.
  virtual std::shared_ptr<void> allocate(std::int64_t bytes) = 0;
  /// Whether all exposed memory is in the heap, which can set aside a block that a late peer may
  /// write to. If not, the owner must wait for its visitors to leave.
  [[nodiscard]] virtual bool quarantines() const = 0;
  [[nodiscard]] virtual bool is_alive(int member) = 0;
  [[nodiscard]] virtual bool is_stopped(int member) = 0;
  virtual Activities& activities(int member) = 0;
};

/// Ranks in one address space: threads, or a process by itself.
std::shared_ptr<Job> make_local_job(std::string_view name, int size);

/// `heaps` has each member's heap file, and none for this process.
std::shared_ptr<Job> make_process_job(std::vector<Descriptor> heaps, bool crowded);

/// This process's heap file, for its peers. From now on they can tell when the process ends.
int share_heap();

}  // namespace shardwise::transport::shm
