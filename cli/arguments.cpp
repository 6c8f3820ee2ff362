#include "arguments.hpp"

#include <charconv>

#include "core/limits.hpp"

namespace shardwise::cli {

bool ArgumentReader::at_option() const {
  return !done() && args_.front().size() > 1 && args_.front().starts_with('-');
}

bool ArgumentReader::flag(std::string_view name, std::string_view alias) {
  if (!at_option()) return false;
  const std::string& next = args_.front();
  if (next.starts_with(std::string(name) + '=')) {
    throw UsageError(std::string(name) + " takes no value");
  }
  if (next != name && next != alias) return false;
  take();
  return true;
}

std::optional<std::string> ArgumentReader::value(std::string_view name, std::string_view alias) {
  if (!at_option()) return std::nullopt;
  const std::string& next = args_.front();
  if (next == name || next == alias) {
    const std::string option = take();
    if (done()) throw UsageError(option + " needs a value");
    return take();
  }
  if (next.starts_with(std::string(name) + '=')) return take().substr(name.size() + 1);
  if (!alias.empty() && next.starts_with(alias)) return take().substr(alias.size());
  return std::nullopt;
}

std::string ArgumentReader::operand() {
  if (done() || at_option()) reject();
  return take();
}

std::vector<std::string> ArgumentReader::rest() {
  std::vector<std::string> all(args_.begin(), args_.end());
  args_ = {};
  return all;
}

void ArgumentReader::reject() const {
  if (done()) throw UsageError("an argument is missing");
  throw UsageError((at_option() ? "unknown option '" : "unexpected argument '") + args_.front() +
                   "'");
}

std::string ArgumentReader::take() {
  std::string next = args_.front();
  args_ = args_.subspan(1);
  return next;
}

std::int64_t parse_integer(std::string_view flag, std::string_view text, std::int64_t min,
                           std::int64_t max) {
  std::int64_t number = 0;
  const char* const end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number);
  if (error != std::errc() || stop != end || number < min || number > max) {
    throw UsageError(std::string(flag) + " must be a whole number from " + std::to_string(min) +
                     " to " + std::to_string(max) + ", not '" + std::string(text) + "'");
  }
  return number;
}

int parse_ranks(std::string_view text) {
  return static_cast<int>(parse_integer("-n", text, 1, max_ranks_per_host));
}

}  // namespace shardwise::cli
