#include "shardwise/version.hpp"

namespace shardwise {

std::string_view version() noexcept { return SHARDWISE_VERSION; }

}  // namespace shardwise
