// Linked into the MPI part, since it takes MPI's own type.
#include "runtime/clusters.hpp"
#include "shardwise/mpi.hpp"
#include "transport/mpi/session.hpp"

namespace shardwise {

Group from_mpi(MPI_Comm communicator) {
  transport::mpi::Session::open(false);
  return runtime::join_communicator(transport::mpi::shardwise_mpi_plugin,
                                    MPI_Comm_c2f(communicator));
}

}  // namespace shardwise
