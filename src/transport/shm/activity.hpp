// What a rank is waiting for, where all ranks of its job can read it when they report a stall.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <bitset>
#include <string>

#include "core/limits.hpp"

namespace shardwise::transport::shm {

/// Starts as zeros. Its words are atomic one by one: a reader that meets a change half-way prints a
/// muddled name at worst.
class Activity {
 public:
  /// By number in the job.
  using Members = std::bitset<max_ranks_per_host>;

  struct Wait {
    std::array<char, 32> call{};
    std::uint64_t group = 0;
    Members awaited = {};
    std::int64_t heartbeat = 0;  ///< When it last looked; 0 if it isn't waiting.
  };

  void publish(const Wait& wait) {
    const auto words = std::bit_cast<std::array<std::uint64_t, size>>(wait);
    for (std::size_t i = 0; i < size; ++i) words_[i].store(words[i], std::memory_order_relaxed);
  }

  [[nodiscard]] Wait read() const {
    std::array<std::uint64_t, size> words{};
    for (std::size_t i = 0; i < size; ++i) words[i] = words_[i].load(std::memory_order_relaxed);
    auto wait = std::bit_cast<Wait>(words);
    wait.call.back() = '\0';
    return wait;
  }

 private:
  static constexpr std::size_t size = sizeof(Wait) / 8;

  std::array<std::atomic<std::uint64_t>, size> words_;
};

/// One for each lane.
using Activities = std::array<Activity, 2>;

struct Membership;

/// For example "is in send, waiting for rank 0".
std::string describe_activity(const Membership& membership, int rank);

}  // namespace shardwise::transport::shm
