#include "info.hpp"

#include <iomanip>
#include <iostream>

#include "arguments.hpp"
#include "runtime/facts.hpp"
#include "shardwise/version.hpp"
#include "units.hpp"

namespace shardwise::cli {
namespace {

constexpr std::string_view help = R"(Usage: shardwise info

Shows the transports, kernels and limits that a program started here would get,
with the SHARDWISE_* variables of this environment applied.

Options:
  -h, --help  show this help
)";

std::string listed(const std::vector<std::string>& names) {
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "" : ", ") + name;
  return text;
}

std::ostream& row(std::string_view label) {
  return std::cout << std::left << std::setw(20) << label;
}

void print(const runtime::Facts& facts) {
  row("version") << version() << '\n';
  row("transports") << listed(facts.transports) << '\n';
  row("ISA in use") << facts.isa << '\n';
  row("ISAs available") << listed(facts.isas) << '\n';
  row("GPUs") << runtime::describe_gpus() << '\n';
  row("cores") << facts.cores << '\n';
  row("ranks per host") << "at most " << facts.max_ranks << '\n';
  row("shared heap") << "at most " << in_binary_units(static_cast<double>(facts.heap_bytes))
                     << " per process\n";
  row("unmatched messages") << "at most " << facts.max_unmatched_messages << " and "
                            << in_binary_units(static_cast<double>(facts.max_unmatched_bytes))
                            << " per rank\n";
  row("single copy") << (facts.single_copy ? "on, where the system allows it" : "off") << '\n';
  row("timeout") << facts.timeout << " s\n";
}

}  // namespace

int info_main(std::span<const std::string> args) {
  ArgumentReader reader(args);
  if (reader.flag("--help", "-h")) {
    std::cout << help;
    return 0;
  }
  if (!reader.done()) reader.reject();
  print(runtime::facts());
  return 0;
}

}  // namespace shardwise::cli
