// Copies data into shared buffers in whichever way is quicker between these cores.
#pragma once

#include <chrono>

#include "kernels/copy.hpp"

namespace shardwise::transport::shm {

/// A buffer's lines are in the cache of the core that read them last. If that core shares our L3,
/// plain stores are best. If it doesn't, fetching each line just to overwrite it takes three times
/// as long as streaming to memory. Topology can't tell which it is, since a virtual machine's cores
/// move, so now and then one step is timed each way.
class Stager {
 public:
  void pack(std::byte* to, const Region& from, std::int64_t offset, std::int64_t bytes) {
    if (bytes < min_bytes) return kernels::pack(to, from, offset, bytes);
    const unsigned phase = steps_++ % period;
    if (phase < period - 2) return kernels::pack(to, from, offset, bytes, store_);
    const kernels::Store store = phase == period - 2 ? Store::cached : Store::streaming;
    const auto start = std::chrono::steady_clock::now();
    kernels::pack(to, from, offset, bytes, store);
    const double pace = static_cast<double>((std::chrono::steady_clock::now() - start).count()) /
                        static_cast<double>(bytes);
    if (store == Store::cached) {
      cached_pace_ = pace;
      return;
    }
    // Streaming also slows the reader, so it must win clearly; and twice, in case of an interrupt.
    const Store better = cached_pace_ > 1.8 * pace ? Store::streaming : Store::cached;
    if (better == last_better_) store_ = better;
    last_better_ = better;
  }

 private:
  using Store = kernels::Store;

  static constexpr std::int64_t min_bytes = 4096;
  static constexpr unsigned period = 32;

  unsigned steps_ = 0;
  double cached_pace_ = 0;
  Store store_ = Store::cached, last_better_ = Store::cached;
};

}  // namespace shardwise::transport::shm
