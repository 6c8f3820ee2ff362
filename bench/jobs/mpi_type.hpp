// An MPI datatype for a block of a matrix.
#pragma once

#include <mpi.h>

#include <array>

namespace shardwise::bench {

class BlockType {
 public:
  using Pair = std::array<int, 2>;

  BlockType(Pair matrix, Pair block, Pair corner, MPI_Datatype element) {
    MPI_Type_create_subarray(2, matrix.data(), block.data(), corner.data(), MPI_ORDER_C, element,
                             &type_);
    MPI_Type_commit(&type_);
  }
  BlockType(const BlockType&) = delete;
  BlockType& operator=(const BlockType&) = delete;
  ~BlockType() { MPI_Type_free(&type_); }

  [[nodiscard]] MPI_Datatype get() const { return type_; }

 private:
  MPI_Datatype type_ = MPI_DATATYPE_NULL;
};

}  // namespace shardwise::bench
