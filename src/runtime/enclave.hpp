// Groups on shared memory inside an MPI job.
#pragma once

#include "transport/net/endpoint.hpp"

namespace shardwise::runtime {

/// Ties a one-host transport, and those split from it, to the end of the MPI job. A rank in
/// MPI_Finalize is alive and waits for all others, so it must leave such a group first, and must
/// not wait at all if the group has failed.
std::unique_ptr<transport::Transport> make_enclave(
    std::unique_ptr<transport::Transport> local,
    std::shared_ptr<transport::net::Endpoint> endpoint);

}  // namespace shardwise::runtime
