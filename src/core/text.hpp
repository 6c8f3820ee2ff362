// Builds the text of messages.
#pragma once

#include <concepts>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "shardwise/error.hpp"
#include "shardwise/op.hpp"
#include "shardwise/view.hpp"

namespace shardwise {

void append(std::string& text, std::string_view part);
void append(std::string& text, std::int64_t part);
void append(std::string& text, double part);
void append(std::string& text, std::span<const std::int64_t> part);
void append(std::string& text, const Dims& part);
void append(std::string& text, const View& part);
void append(std::string& text, DType part);
void append(std::string& text, Device part);
void append(std::string& text, Op part);

inline void append(std::string& text, const char* part) { append(text, std::string_view(part)); }
inline void append(std::string& text, const std::string& part) { text += part; }
inline void append(std::string& text, const std::vector<std::int64_t>& part) {
  append(text, std::span(part));
}

template <std::integral Int>
void append(std::string& text, Int part) {
  append(text, static_cast<std::int64_t>(part));
}

template <class... Parts>
std::string cat(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

/// Throws ArgumentError. Out of line, so that a check costs its hot caller one branch.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void reject(const Parts&... parts) {
  throw ArgumentError(cat(parts...));
}

/// "rank 3" or "ranks 0-2, 5", from ascending ranks.
std::string name_ranks(std::span<const int> ranks);

/// For example "float32[8, 5]".
std::string name_array(DType dtype, const Shape& shape);

}  // namespace shardwise
