// What the reshard, route and halo jobs share.
#pragma once

#include <cstring>

#include "bench_pattern.hpp"
#include "job.hpp"
#include "record.hpp"

namespace shardwise::bench {

/// Races the contenders, and a memcpy of `bytes` in `buffers`, and reports each under its name.
inline void race_beside_memcpy(const Group& group, const Settings& settings, std::string_view what,
                               DType dtype, std::int64_t bytes, const Buffers& buffers,
                               std::vector<Contender> contenders) {
  auto* from = static_cast<std::byte*>(buffers.input.data());
  auto* to = static_cast<std::byte*>(buffers.output.data());
  const Pattern pattern(dtype, 0, 0);
  const std::int64_t count = bytes / dtype.itemsize();
  std::int64_t shift = 0;
  contenders.push_back({.name = "memcpy",
                        .prepare = [&] { pattern.write(from, ++shift, count); },
                        .call = [&] { std::memcpy(to, from, bytes); },
                        .check = [&] { return pattern.matches(to, shift, count); }});
  Referee referee(group);
  const std::vector<Timing> timings = race(referee, contenders, settings.race_options());
  if (group.rank() != 0) return;
  for (std::size_t i = 0; i < timings.size(); ++i) {
    print_record(what, dtype, bytes, group.size(), contenders[i].name, timings[i].seconds);
  }
}

}  // namespace shardwise::bench
