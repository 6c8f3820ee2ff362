// Loads the separately linked parts.
#pragma once

#include <string>

namespace shardwise {

/// The path of a file in the core library's folder.
std::string beside_library(const char* file);

/// The address of a symbol of a library that the program is linked with, or null.
const void* linked_symbol(const char* symbol);

/// The address of a symbol in a part, which stays loaded. Throws ResourceError.
const void* load_part(const std::string& path, const char* symbol);

}  // namespace shardwise
