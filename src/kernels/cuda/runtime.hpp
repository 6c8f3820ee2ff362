// Owners for what the CUDA runtime gives out, and the check of its results.
#pragma once

#include <cuda_runtime.h>

#include "shardwise/device.hpp"

namespace shardwise::kernels::cuda {

/// Throws ResourceError: "cannot `what`", and CUDA's reason.
void check(cudaError_t status, const char* what);

/// For clean-up, where a failure can't be reported. At exit the runtime may be gone already.
void ignore(cudaError_t status) noexcept;

/// Throws ResourceError if there is none.
int gpu_count();
int current_gpu();

/// Makes a GPU this thread's current one while it lives.
class GpuScope {
 public:
  explicit GpuScope(int gpu);
  ~GpuScope();
  GpuScope(const GpuScope&) = delete;
  GpuScope& operator=(const GpuScope&) = delete;

 private:
  void* before_ = nullptr;  // The driver's context.
};

/// Of the GPU that is current when it is made. Any thread may query or destroy it.
class Event {
 public:
  Event();
  ~Event();
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  /// Marks the work that is on the stream now.
  void record(cudaStream_t stream);
  /// Makes later work on a stream, of any GPU, wait for what is marked now.
  void precede(cudaStream_t stream) const;
  [[nodiscard]] bool is_reached() const;

 private:
  int gpu_ = current_gpu();
  cudaEvent_t event_ = nullptr;
};

/// What the library has on each GPU, until the process ends.
struct GpuState {
  /// Throws ResourceError if there is no such GPU.
  static const GpuState& of(int gpu);

  /// The library's own, so that the program's pools keep their settings.
  cudaMemPool_t pool = nullptr;
  /// For freeing what no call's stream owns.
  cudaStream_t cleaner = nullptr;
};

/// Lets the current GPU's kernels reach another GPU's memory and pool, if they can.
bool enable_peer_access(int gpu, int peer);

inline cudaStream_t native(Stream stream) { return static_cast<cudaStream_t>(stream.handle); }

}  // namespace shardwise::kernels::cuda
