// Private memory for results.
#pragma once

#include <cstdint>
#include <memory>

namespace shardwise::memory {

/// Uninitialised, and aligned to a cache line. Throws ResourceError.
std::shared_ptr<void> allocate_private(std::int64_t bytes);

/// A buffer that grows and is kept, so that warm calls allocate nothing.
class Scratch {
 public:
  /// What it held before is lost.
  std::byte* get(std::int64_t bytes) {
    if (bytes > bytes_ || !memory_) {
      *this = {};
      memory_ = allocate_private(bytes);
      bytes_ = bytes;
    }
    return static_cast<std::byte*>(memory_.get());
  }

 private:
  std::shared_ptr<void> memory_;
  std::int64_t bytes_ = 0;
};

}  // namespace shardwise::memory
