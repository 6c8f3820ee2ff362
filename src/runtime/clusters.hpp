// Groups that MPI carries, or that an MPI program hands over.
#pragma once

#include "runtime/launcher.hpp"
#include "shardwise/group.hpp"
#include "transport/mpi/plugin.hpp"

namespace shardwise::runtime {

enum class TransportChoice : std::uint8_t { automatic, shm, mpi };

/// From SHARDWISE_TRANSPORT.
TransportChoice chosen_transport();

/// Whether the MPI part is there, without loading it.
bool has_mpi_part();

/// All ranks that the launcher started, over MPI.
Group join_cluster(const std::optional<Launch>& launch);

/// The ranks of a communicator, given by its Fortran handle.
Group join_communicator(const transport::mpi::Plugin& plugin, std::int64_t communicator);

/// Likewise, for a language binding whose MPI describes itself as `library`.
Group join_foreign_communicator(std::int64_t communicator, std::string_view library);

}  // namespace shardwise::runtime
