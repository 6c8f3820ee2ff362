// Strided copy, row gather and scatter, and fill: one kernel, for each width of a piece.
#include "kernels/cuda/access.cuh"

namespace shardwise::kernels::cuda {
namespace {

// All are loaded before the first is stored, which keeps enough reads in flight.
constexpr int pieces_per_thread = 4;

template <int Piece>
SHARDWISE_DEVICE std::byte* address(const Runs& runs, std::uint64_t piece) {
  if (runs.ndim == 0) return runs.data + piece * Piece;
  const std::uint64_t run_pieces = static_cast<std::uint64_t>(runs.run) / Piece;
  std::uint64_t index = run_pieces == 1 ? piece : piece / run_pieces;
  std::byte* at = runs.data + (piece - index * run_pieces) * Piece;
  SHARDWISE_KEEP_LOOP
  for (int axis = runs.ndim - 1; axis > 0; --axis) {
    const auto extent = static_cast<std::uint64_t>(runs.shape[axis]);
    const std::uint64_t outer = index / extent;
    at += static_cast<std::int64_t>(index - outer * extent) * runs.strides[axis];
    index = outer;
  }
  const auto row = runs.rows != nullptr ? runs.rows[index] : static_cast<std::int64_t>(index);
  return at + row * runs.strides[0];
}

template <int Piece>
__global__ void __launch_bounds__(block_threads)
    copy_pieces(const __grid_constant__ CopyLaunch copy) {
  const auto piece_at = [](int turn) {
    return (std::int64_t{blockIdx.x} * pieces_per_thread + turn) * block_threads + threadIdx.x;
  };
  const auto valid_of = [&](std::int64_t piece) {
    const std::int64_t left = copy.bytes - piece * Piece;
    return static_cast<int>(left < Piece ? left : Piece);
  };
  Words<Piece> held[pieces_per_thread];
  SHARDWISE_UNROLL
  for (int turn = 0; turn < pieces_per_thread; ++turn) {
    const std::int64_t piece = piece_at(turn);
    if (piece * Piece >= copy.bytes) continue;
    const std::byte* const from = copy.from.data != nullptr
                                      ? address<Piece>(copy.from, piece)
                                      : copy.pattern + piece * Piece % vector_bytes;
    held[turn] = load<Piece>(from, valid_of(piece));
  }
  SHARDWISE_UNROLL
  for (int turn = 0; turn < pieces_per_thread; ++turn) {
    const std::int64_t piece = piece_at(turn);
    if (piece * Piece >= copy.bytes) continue;
    store(address<Piece>(copy.to, piece), valid_of(piece), held[turn]);
  }
}

template <int Piece>
cudaError_t launch_widest(const CopyLaunch& copy, cudaStream_t stream) {
  if constexpr (Piece > 1) {
    // A piece must not straddle two runs. Only data without gaps may end in a short one.
    const auto straddles = [](const Runs& runs) { return runs.ndim > 0 && runs.run % Piece != 0; };
    if (straddles(copy.to) || straddles(copy.from)) return launch_widest<Piece / 2>(copy, stream);
  }
  constexpr std::int64_t block_bytes = std::int64_t{Piece} * pieces_per_thread * block_threads;
  const std::int64_t blocks = (copy.bytes + block_bytes - 1) / block_bytes;
  return launch_threads(copy_pieces<Piece>, blocks * block_threads, copy, stream);
}

}  // namespace

cudaError_t launch(const CopyLaunch& copy, cudaStream_t stream) {
  return launch_widest<vector_bytes>(copy, stream);
}

}  // namespace shardwise::kernels::cuda
