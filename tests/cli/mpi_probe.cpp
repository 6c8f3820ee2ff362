// Uses MPI and Shardwise side by side, and prints what each says, as JSON.
// With the argument "early", it calls world() before MPI_Init.
#include <mpi.h>

#include <cstdio>
#include <shardwise/shardwise.hpp>
#include <string_view>

int main(int argc, char** argv) {
  if (argc > 1 && std::string_view(argv[1]) == "early") shardwise::world().barrier();
  // MPI's default error handler ends the job, so its calls return only on success.
  MPI_Init(&argc, &argv);
  const shardwise::Group group = shardwise::world();
  int mpi_rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &mpi_rank);
  const int contribution = mpi_rank + 1;
  int mpi_sum = 0;
  MPI_Allreduce(&contribution, &mpi_sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  const int sum = group.all_reduce(group.rank() + 1);
  MPI_Finalize();
  group.barrier();

  // One write, since a launcher may leave standard output unbuffered.
  std::printf(R"({"rank": %d, "size": %d, "sum": %d, "mpi_rank": %d, "mpi_sum": %d})"
              "\n",
              group.rank(), group.size(), sum, mpi_rank, mpi_sum);
}
