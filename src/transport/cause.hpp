// Why a group is closed.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace shardwise::transport {

struct Cause {
  enum class Kind : std::uint8_t { closed, peer_lost, timeout, resource };

  Kind kind = Kind::closed;
  std::vector<int> ranks = {};
  std::string message = {};

  /// Throws the error of this kind.
  [[noreturn]] void raise() const;

  /// What the exception being handled on `rank` means for its group. Sets `foreign` if it is not
  /// one of the library's errors, such as a KeyboardInterrupt, and so must go on as it is.
  static Cause of_current_exception(int rank, bool& foreign);
};

}  // namespace shardwise::transport
