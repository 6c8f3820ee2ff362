// Copies data into shared buffers in whichever way is quicker between these cores.
#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

#include "kernels/copy.hpp"
#include "transport/shm/lookahead.hpp"
#include "transport/shm/tuning.hpp"

namespace shardwise::transport::shm {

/// Takes lines from the cores that last read them, so that the next stores there need not wait.
inline void claim_lines(const std::byte* first, std::int64_t bytes) {
  for (std::int64_t at = 0; at < std::min(bytes, max_claimed_bytes); at += 64) {
#if defined(__x86_64__)
    asm volatile("prefetchw %0" ::"m"(first[at]));
#else
    __builtin_prefetch(first + at, 1);
#endif
  }
}

/// A buffer's lines are in the cache of the core that read them last. If that core shares our L3,
/// plain stores are best. If it doesn't, fetching each line just to overwrite it takes three times
/// as long as streaming to memory. Topology can't tell which it is, since a virtual machine's cores
/// move, so now and then one step is timed each way.
class Stager {
 public:
  void pack(std::byte* to, const Region& from, std::int64_t offset, std::int64_t bytes) {
    if (from.ndim >= 2 && kernels::band_bytes(from) > max_step_bytes) {
      while (bytes > 0) {
        const std::span<const std::byte> packed = lookahead_.take(from, offset, bytes);
        if (packed.empty()) break;
        write(to, Region(packed.data(), std::ssize(packed)), 0, std::ssize(packed));
        to += packed.size();
        offset += std::ssize(packed);
        bytes -= std::ssize(packed);
      }
    }
    write(to, from, offset, bytes);
  }

  /// Before each call, unless the last one packed its regions to their ends.
  void begin() { lookahead_.forget(); }

 private:
  using Store = kernels::Store;

  void write(std::byte* to, const Region& from, std::int64_t offset, std::int64_t bytes) {
    if (bytes < min_bytes) return kernels::pack(to, from, offset, bytes);
    const std::int64_t cost = std::max(bytes, min_cost);
    if (streaming_left_ > 0) {
      streaming_left_ -= cost;
      return kernels::pack(to, from, offset, bytes, Store::streaming);
    }
    if (trial_left_ > 0) {
      trial_left_ -= cost;
      return kernels::pack(to, from, offset, bytes);
    }
    const Store store = cached_pace_ == 0 ? Store::cached : Store::streaming;
    const auto start = std::chrono::steady_clock::now();
    kernels::pack(to, from, offset, bytes, store);
    const auto time = std::chrono::steady_clock::now() - start;
    judge(store, static_cast<double>(time.count() + 1) / static_cast<double>(bytes));
  }

  static constexpr std::int64_t min_bytes = 4096, min_cost = 16384;
  // Lines that were streamed are slow to write either way, so plain stores are judged only once
  // they have been used all round the rings.
  static constexpr std::int64_t trial_bytes = std::int64_t{640} << 10;
  static constexpr std::int64_t streaming_bytes = 24 * trial_bytes;

  void judge(Store store, double pace) {
    if (store == Store::cached) {
      cached_pace_ = pace;
      return;
    }
    // Streaming also slows the reader, so it must win clearly; and twice, in case of an interrupt.
    const bool wins = std::exchange(cached_pace_, 0) > 1.8 * pace;
    if (std::exchange(won_, wins) && wins) streaming_left_ = streaming_bytes;
    trial_left_ = trial_bytes * (wins ? 1 : 3);
  }

  Lookahead lookahead_;
  std::int64_t streaming_left_ = 0, trial_left_ = trial_bytes;
  double cached_pace_ = 0;
  bool won_ = false;
};

}  // namespace shardwise::transport::shm
