// Groups whose ranks are processes.
#include <mutex>

#include "runtime/launcher.hpp"
#include "runtime/roots.hpp"
#include "shardwise/launch.hpp"
#include "transport/shm/shm.hpp"

namespace shardwise {
namespace {

Group join_processes(std::string_view name, int rank, int size, double timeout) {
  runtime::check_settings();
  return runtime::make_root_group(transport::shm::connect_process(name, rank, size, timeout));
}

void check_transport() {
  const std::string_view wanted = settings::text("SHARDWISE_TRANSPORT").value_or("auto");
  if (wanted == "mpi") {
    throw ResourceError("SHARDWISE_TRANSPORT is 'mpi', but this build has no MPI transport");
  }
  if (wanted != "auto" && wanted != "shm") {
    reject("SHARDWISE_TRANSPORT is '", wanted, "', but must be auto, shm or mpi");
  }
}

Group make_world() {
  check_transport();
  const std::optional<runtime::Launch> launch = runtime::detect_launch();
  if (!launch) return join_processes("", 0, 1, settings::timeout());
  if (launch->spans_hosts) {
    throw ResourceError(cat(launch->launcher, " started these ", launch->size,
                            " ranks on several hosts, but this build has no transport between "
                            "hosts; start all ranks on one host"));
  }
  return join_processes(cat(launch->launcher, " ", launch->job), launch->rank, launch->size,
                        settings::timeout());
}

/// Closes the group at exit, so that peers can tell an exit from a death.
struct World {
  ~World() {
    if (group) group->close();
  }

  std::mutex mutex;
  std::optional<Group> group;
};

}  // namespace

Group world() {
  static World world;
  const std::scoped_lock lock(world.mutex);
  if (!world.group) world.group = make_world();
  return *world.group;
}

Group join(std::string_view name, int rank, int size, const JoinOptions& options) {
  if (name.empty()) reject("join needs a name");
  if (size >= 1) require_rank(rank, size, "rank");
  const double timeout = options.timeout ? *options.timeout : settings::timeout();
  require_timeout(timeout);
  return join_processes(name, rank, size, timeout);
}

}  // namespace shardwise
