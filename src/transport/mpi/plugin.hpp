// What the separately linked MPI part offers the core, which loads it only when it is needed.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "transport/net/endpoint.hpp"

namespace shardwise::transport::mpi {

struct Plugin {
  /// Of Shardwise; the part and the core must come from one build.
  const char* version;
  /// "Open MPI", "MPICH", or "MPI" for any other: what the part was compiled for.
  const char* family;
  /// What MPI_Get_library_version says. It doesn't start MPI.
  std::string (*library)();
  /// A collective on a communicator, given by its Fortran handle; without one, on MPI_COMM_WORLD,
  /// starting MPI if the program hasn't.
  std::shared_ptr<net::Endpoint> (*connect)(std::optional<std::int64_t> communicator,
                                            net::Endpoint::ConnectLocally locally);
};

extern "C" const Plugin shardwise_mpi_plugin;

}  // namespace shardwise::transport::mpi
