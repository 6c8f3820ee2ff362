#include "kernels/select.hpp"

#include <array>
#include <cstring>

namespace shardwise::kernels {
namespace {

/// For each set of eight places, as a mask: the places, and how many they are.
struct PlaceLists {
  constexpr PlaceLists() {
    for (unsigned mask = 0; mask < 256; ++mask) {
      for (int place = 0; place < selection_slack; ++place) {
        if ((mask >> place & 1) != 0) places[mask][counts[mask]++] = place;
      }
    }
  }

  alignas(64) std::array<std::array<std::int64_t, selection_slack>, 256> places{};
  std::array<std::uint8_t, 256> counts{};
};

constexpr PlaceLists place_lists;

}  // namespace

std::int64_t select_equal(std::span<const std::uint8_t> codes, std::uint8_t wanted,
                          std::int64_t* indices) {
  constexpr std::uint64_t each_byte = 0x0101'0101'0101'0101;
  std::int64_t count = 0;
  for (std::int64_t first = 0; first < std::ssize(codes); first += selection_slack) {
    std::uint64_t eight = 0;
    std::memcpy(&eight, codes.data() + first, sizeof eight);
    // Adding 127 sets a byte's top bit unless it is 0; the product gathers one bit from each byte.
    const std::uint64_t equal = ~((eight ^ wanted * each_byte) + 127 * each_byte) >> 7 & each_byte;
    const std::uint64_t mask = equal * 0x0102'0408'1020'4080 >> 56;
    __builtin_prefetch(indices + count + 256, 1);
    for (int i = 0; i < selection_slack; ++i)
      indices[count + i] = first + place_lists.places[mask][i];
    count += place_lists.counts[mask];
  }
  return count;
}

}  // namespace shardwise::kernels
