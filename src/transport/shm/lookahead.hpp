// Packs transposed regions further ahead than a ring's step reaches.
#pragma once

#include <array>

#include "kernels/copy.hpp"
#include "memory/pages.hpp"

namespace shardwise::transport::shm {

/// A step that holds only a row or two of a transposed array uses a few bytes of each cache line
/// that it reads. So whole bands of rows are packed into windows, which the steps then use up.
class Lookahead {
 public:
  /// The packed bytes from `offset` on, at most `bytes`; none if the caller should pack them.
  std::span<const std::byte> take(const Region& from, std::int64_t offset, std::int64_t bytes) {
    Window* unused = nullptr;
    for (Window& window : windows_) {
      if (window.left.size() == 0) {
        if (unused == nullptr) unused = &window;
      } else if (window.region == &from && window.left.begin == offset) {
        return window.take(bytes);
      }
    }
    if (unused == nullptr) return {};
    const std::int64_t band = kernels::band_bytes(from);
    unused->region = &from;
    unused->left = {offset, std::min((offset / band + 1) * band, from.bytes)};
    unused->next = unused->memory.get(band);
    kernels::pack(unused->next, from, offset, unused->left.size());
    return unused->take(bytes);
  }

  /// Before regions are packed anew, unless all were packed to their ends.
  void forget() {
    for (Window& window : windows_) window.left = {};
  }

 private:
  struct Window {
    std::span<const std::byte> take(std::int64_t most) {
      const std::int64_t bytes = std::min(most, left.size());
      left.begin += bytes;
      next += bytes;
      return {next - bytes, next};
    }

    const Region* region = nullptr;
    Range left;
    std::byte* next = nullptr;
    memory::Scratch memory;
  };

  std::array<Window, 4> windows_;
};

}  // namespace shardwise::transport::shm
