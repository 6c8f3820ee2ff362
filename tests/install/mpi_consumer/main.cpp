#include <iostream>
#include <shardwise/mpi.hpp>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const shardwise::Group group = shardwise::from_mpi(MPI_COMM_WORLD);
  std::cout << group.transport() << ": " << group.all_reduce(7) << "\n";
  return MPI_Finalize();
}
