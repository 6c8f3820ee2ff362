#include "core/text.hpp"

#include <array>
#include <charconv>

namespace shardwise {
namespace {

std::string comma_separated(std::span<const std::int64_t> values) {
  std::string text;
  for (const std::int64_t value : values) text += cat(text.empty() ? "" : ", ", value);
  return text;
}

}  // namespace

void append(std::string& text, std::string_view part) { text += part; }
void append(std::string& text, std::int64_t part) { text += std::to_string(part); }
void append(std::string& text, const Dims& part) { text += to_string(part); }
void append(std::string& text, const View& part) { text += to_string(part); }
void append(std::string& text, DType part) { text += part.name(); }
void append(std::string& text, Device part) { text += to_string(part); }
void append(std::string& text, Op part) { text += to_string(part); }

void append(std::string& text, double part) {
  std::array<char, 32> digits{};
  const auto end = std::to_chars(digits.begin(), digits.end(), part, std::chars_format::general, 6);
  text.append(digits.data(), end.ptr);
}

void append(std::string& text, std::span<const std::int64_t> part) {
  text += cat("[", comma_separated(part), "]");
}

TextPart::TextPart(const char* part)
    : value(part),
      add([](std::string& text, const void* at) { text += static_cast<const char*>(at); }) {}

std::string join_text(std::initializer_list<TextPart> parts) {
  std::string text;
  for (const TextPart& part : parts) part.add(text, part.value);
  return text;
}

void reject_text(std::initializer_list<TextPart> parts) { throw ArgumentError(join_text(parts)); }

std::string name_ranks(std::span<const int> ranks) {
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (std::size_t first = 0; first < ranks.size();) {
    std::size_t last = first;
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text += cat(first == 0 ? "" : ", ", ranks[first]);
    if (last > first) text += cat("-", ranks[last]);
    first = last + 1;
  }
  return text;
}

std::string name_array(DType dtype, const Shape& shape) {
  return cat(dtype, "[", comma_separated({shape.begin(), shape.end()}), "]");
}

std::string to_string(const Dims& dims) {
  return cat("(", comma_separated({dims.begin(), dims.end()}), dims.size() == 1 ? ",)" : ")");
}

std::string to_string(const View& view) {
  return view ? name_array(view.dtype(), view.shape()) : "no array";
}

Device Device::from_name(std::string_view name) {
  if (name == "cpu") return {};
  constexpr std::string_view prefix = "cuda:";
  if (name.starts_with(prefix)) {
    int index = -1;
    const char* const end = name.data() + name.size();
    const auto read = std::from_chars(name.data() + prefix.size(), end, index);
    if (read.ptr == end && index >= 0) return {Kind::cuda, index};
  }
  reject("'", name, "' is not a device; write cpu, or for example cuda:0");
}

std::string to_string(Device device) {
  return device.kind == Device::Kind::cpu ? "cpu" : cat("cuda:", device.index);
}

}  // namespace shardwise
