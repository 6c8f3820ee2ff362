// The kernels, as the host starts them. Each launch covers all of its data, however much that is.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "shardwise/dtype.hpp"
#include "shardwise/op.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): device code can't index a std::array.
namespace shardwise::kernels::cuda {

/// The widest access that a thread can make.
inline constexpr int vector_bytes = 16;

/// Where the runs of a Region begin. It has at least one axis.
struct Runs {
  static constexpr int max_axes = 9;

  std::byte* data;
  const std::int64_t* rows;
  int ndim;
  std::int64_t shape[max_axes], strides[max_axes];
};

/// Both sides have the same number of `runs`, each of `run` bytes.
struct CopyLaunch {
  Runs to, from;  ///< Without data, `from` is `pattern` over and over.
  std::int64_t runs, run;
  std::int64_t pieces_per_run;  ///< Set by `launch`.
  /// 16 bytes twice, so that a piece may begin at any of the first.
  alignas(vector_bytes) std::byte pattern[2 * vector_bytes];
};

/// A Stage. Complex numbers come as their components, unless they are multiplied.
struct Arithmetic {
  DType::Code from, to;
  Op op;
  bool rounds_each_node;
};

/// The tree over each `fan` inputs of many. Group g reads at `inputs[k] + g * input_step`, and
/// writes at `outputs[k] + g * output_step`.
struct CombineLaunch {
  static constexpr int fan = 8;

  Arithmetic arithmetic;
  std::int64_t count, divisor;
  std::int64_t input_count, input_step, output_step;
  int output_count;
  const std::byte* inputs[fan];
  std::byte* outputs[fan];
};

/// A RowFold.
struct RowsLaunch {
  Arithmetic arithmetic;
  const std::int64_t *begins, *sources;
  const std::byte* values;
  std::byte* results;
  std::int64_t rows, row_bytes;
};

cudaError_t launch(const CopyLaunch& copy, cudaStream_t stream);
cudaError_t launch(const CombineLaunch& combine, cudaStream_t stream);
cudaError_t launch(const RowsLaunch& rows, cudaStream_t stream);

}  // namespace shardwise::kernels::cuda
// NOLINTEND(modernize-avoid-c-arrays)
