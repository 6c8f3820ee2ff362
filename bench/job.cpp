#include "job.hpp"

#include <charconv>
#include <iostream>
#include <sstream>

namespace shardwise::bench {

Settings::Settings(std::span<const std::string> arguments) {
  for (const std::string& argument : arguments) {
    std::istringstream text(argument);
    std::string name;
    std::getline(text, name, '=');
    for (std::string word; std::getline(text, word, ',');) values_[name].push_back(word);
    if (!values_.contains(name)) throw ArgumentError("expected NAME=VALUE, got " + argument);
  }
}

const std::vector<std::string>& Settings::words(const std::string& name) const {
  const auto found = values_.find(name);
  if (found == values_.end()) throw ArgumentError("this job needs " + name + "=...");
  return found->second;
}

std::vector<std::int64_t> Settings::numbers(const std::string& name) const {
  std::vector<std::int64_t> numbers;
  for (const std::string& word : words(name)) {
    const char* end = word.data() + word.size();
    std::int64_t& number = numbers.emplace_back();
    if (std::from_chars(word.data(), end, number).ptr != end || number < 1) {
      throw ArgumentError(name + " must be positive whole numbers");
    }
  }
  return numbers;
}

std::vector<Call> Settings::calls() const {
  std::vector<Call> calls;
  for (const std::string& word : words("calls")) calls.push_back(call_from_name(word));
  return calls;
}

RaceOptions Settings::race_options() const {
  return {.rounds = static_cast<int>(numbers("rounds").front()),
          .seconds = static_cast<double>(numbers("milliseconds").front()) * 1e-3};
}

void report(const Group& group, const Workload& workload, std::string_view contender,
            double value) {
  if (group.rank() != 0) return;
  std::cout << R"({"call": ")" << name_of(workload.call) << R"(", "dtype": ")"
            << workload.dtype.name() << R"(", "size": )" << workload.bytes << R"(, "ranks": )"
            << group.size() << R"(, "contender": ")" << contender << R"(", "value": )" << value
            << "}\n"
            << std::flush;
}

}  // namespace shardwise::bench
