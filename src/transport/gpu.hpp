// The seam for arrays on GPUs. The group's own transport still carries the votes; a link carries
// the data. Both links, and the kernels, are in the CUDA part, which is loaded on first use.
#pragma once

#include <memory>
#include <span>

#include "kernels/gpu.hpp"
#include "transport/transport.hpp"

namespace shardwise::transport {

/// A rank's way to the other ranks' GPUs. Its calls are collectives that follow an agreed vote, and
/// they may vote again, which replaces the notes. The queue is always of the same GPU.
class GpuLink {
 public:
  virtual ~GpuLink() = default;

  /// As the Transport's calls of these names, in the order of the queue.
  virtual void complete(kernels::Queue& queue, std::span<const Send> sends,
                        std::span<const Recv> recvs, Waiter& waiter) = 0;
  virtual void fold(kernels::Queue& queue, const Fold& fold, Waiter& waiter) = 0;
};

struct CudaPlugin {
  /// Of Shardwise; the part and the core must come from one build.
  const char* version;
  /// These two throw ResourceError if there is no GPU.
  int (*gpu_count)();
  int (*current_gpu)();
  /// Throws ResourceError if there is no such GPU.
  void (*require_gpu)(int index);
  /// Throws ResourceError if there is no such GPU, and ArgumentError if the stream can't be used.
  std::unique_ptr<kernels::Queue> (*open)(Device device, Stream stream);
  /// A collective.
  std::unique_ptr<GpuLink> (*connect)(Transport& transport, Device device, Waiter& waiter);
};

/// Throws ResourceError if the part was not built, or can't be loaded.
const CudaPlugin& cuda_part();

/// A queue for the GPU that an argument is on. Whatever keeps that from working is the argument's
/// fault, so this throws only ArgumentError.
std::unique_ptr<kernels::Queue> queue_for(const View& view, const char* name, Stream stream);

}  // namespace shardwise::transport
