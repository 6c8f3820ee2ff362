// What a Route knows, and the bodies of its collectives.
#pragma once

#include <mutex>
#include <span>
#include <vector>

#include "collectives/call.hpp"
#include "shardwise/route.hpp"

namespace shardwise::detail {

struct RoutePlan {
  std::int64_t id = 0;  ///< The number of the call that made it, and so the same on all ranks.
  std::int64_t rows = 0, rows_received = 0;
  std::vector<std::int64_t> send_counts, recv_counts;
  std::vector<Range> sent;      ///< By destination: its entries of `send_rows`.
  std::vector<Range> received;  ///< By source: its rows among the arrivals.
  /// By source: where those rows begin in that source's `send_rows`.
  std::vector<std::int64_t> source_begins;
  std::int64_t most_sent = 0;  ///< The length of the longest `send_rows` of any rank.
  bool may_repeat = false;     ///< Whether some rank may send a row more than once.
  Array row_memory;
  std::span<std::int64_t> send_rows;

  /// How many times each row is sent. Only `reverse` needs it, so it is counted on first use.
  [[nodiscard]] const std::vector<std::int64_t>& copies() const;

  // Within a collective. These are copied to the GPU on first use.

  [[nodiscard]] const std::int64_t* send_rows_on(kernels::Queue& gpu) const;
  /// The entries of `send_rows` by row, as a RowFold takes them.
  struct Sources {
    const std::int64_t *begins, *entries;
  };
  [[nodiscard]] Sources sources_on(kernels::Queue& gpu) const;

 private:
  struct OnGpu {
    std::shared_ptr<kernels::Resident> numbers;
    Device device;
  };

  mutable OnGpu gpu_rows_, gpu_sources_;
  mutable std::once_flag counted_;
  mutable std::vector<std::int64_t> copies_;
};

std::shared_ptr<const RoutePlan> plan_route(Call& call, const View& destinations,
                                            const RouteOptions& options);
std::shared_ptr<const RoutePlan> plan_route_indices(
    Call& call, std::int64_t rows,
    const std::vector<std::vector<std::int64_t>>& rows_for_each_rank);

/// `outs` is empty, or like `results` has an entry for each field.
void apply_route(Call& call, const RoutePlan& plan, std::span<const View> fields,
                 std::span<const Output> outs, bool packed, std::span<Array> results);
Array reverse_route(Call& call, const RoutePlan& plan, const View& y,
                    const ReverseOptions& options);

}  // namespace shardwise::detail
