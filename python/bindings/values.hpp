// Reads the arguments that aren't arrays. Each function throws ArgumentError, naming the argument.
//
// Bindings take every argument as it comes and read it here: a failure in nanobind's own conversion
// would raise on one rank without a vote, and the ranks' calls would drift apart.
#pragma once

#include <string>
#include <vector>

#include "arrays.hpp"

namespace shardwise::python {

using Arg = nb::handle;

/// In UTF-8, with escapes for what that can't hold.
std::string printable(const nb::str& text);

[[noreturn]] void reject_value(Arg value, const char* name, const char* wanted);

std::int64_t read_int64(Arg value, const char* name);
int read_int(Arg value, const char* name);
bool read_bool(Arg value, const char* name);
std::string_view read_text(Arg value, const char* name);
Op read_op(Arg value);
Precision read_precision(Arg value);
SumMethod read_method(Arg value);

inline std::optional<int> read_optional_int(Arg value, const char* name) {
  return value.is_none() ? std::nullopt : std::optional(read_int(value, name));
}

/// Whether it has entries, and is not text.
bool is_sequence(Arg value);

/// None gives no entries.
template <class Read>
auto read_each(Arg values, const char* name, Read read) {
  std::vector<decltype(read(values))> entries;
  if (values.is_none()) return entries;
  if (!is_sequence(values)) reject_value(values, name, "a sequence");
  for (const nb::handle value : values) entries.push_back(read(value));
  return entries;
}

std::vector<std::int64_t> read_ints(Arg values, const char* name);

template <class Numbers>
nb::tuple to_tuple(const Numbers& numbers) {
  nb::list list;
  for (const auto number : numbers) list.append(number);
  return nb::tuple(list);
}

}  // namespace shardwise::python
