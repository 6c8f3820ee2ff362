// `shardwise info`: what this build finds on this machine.
#pragma once

#include <span>
#include <string>

namespace shardwise::cli {

/// `args` are those after "info". Returns the exit status, or throws UsageError.
int info_main(std::span<const std::string> args);

}  // namespace shardwise::cli
