// What each collective costs a rank of a large group, in messages and bytes. It prints the table.
#include <bit>
#include <iostream>
#include <numeric>

#include "support/call.hpp"
#include "support/expect.hpp"
#include "unit/counting_link.hpp"

namespace shardwise::test {
namespace {

// The whole array is this many int32 for each rank: 1 KiB and 512 KiB on 256 ranks.
constexpr int small_part = 1, large_part = 512;
// A vote's message holds the ballots, and for some calls a short note from each rank.
constexpr std::int64_t ballot_bytes = 32, note_bytes = 64;

struct Row {
  std::optional<Kind> kind;  ///< A barrier if none.
  int part = 0;
  Counts most = {};  ///< Each count's largest over the ranks.
};

/// The last element of a rank's result, if element i of rank r's input is r + i and the root is 0.
int last_of_result(Kind kind, int rank, int ranks, int part) {
  const int last = splits(kind) ? (rank + 1) * part - 1 : (joins(kind) ? part : ranks * part) - 1;
  const int terms = kind == Kind::scan ? rank + 1 : ranks;
  if (reduces(kind)) return terms * (terms - 1) / 2 + terms * last;
  return joins(kind) ? ranks - 1 + last : last;
}

void call_and_check(const Group& group, const Row& row, const Ints& numbers) {
  if (!row.kind) return group.barrier();
  const Kind kind = *row.kind;
  const int rank = group.rank(), ranks = group.size();
  const int count = joins(kind) && !splits(kind) ? row.part : ranks * row.part;
  const Array result = invoke(group, {.kind = kind}, View(&numbers[rank], DType::int32, {count}));
  if (to_root(kind) && rank != 0) return;
  EXPECT_EQ(static_cast<const int*>(result.data())[result.shape()[0] - 1],
            last_of_result(kind, rank, ranks, row.part))
      << name(kind) << " on rank " << rank;
}

std::vector<Row> count_each_call(int ranks) {
  std::vector<Row> rows(1);
  for (const int part : {small_part, large_part}) {
    for (const Kind kind : all_kinds) rows.push_back({kind, part});
  }
  Ints numbers(static_cast<std::size_t>(ranks) * (large_part + 1));
  std::iota(numbers.begin(), numbers.end(), 0);
  std::mutex mutex;
  run_on_counting_link(ranks, [&](const Group& group, Counts& counts) {
    for (Row& row : rows) {
      counts = {};
      call_and_check(group, row, numbers);
      const std::scoped_lock lock(mutex);
      for (const auto count :
           {&Counts::messages, &Counts::bytes, &Counts::bytes_received, &Counts::steps})
        row.most.*count = std::max(row.most.*count, counts.*count);
    }
    group.barrier();  // Else a slow rank would count the notices of those that have left.
  });
  return rows;
}

void expect_bounds(const Row& row, int ranks, std::int64_t array_bytes) {
  const std::int64_t levels = std::bit_width(static_cast<unsigned>(ranks - 1));
  const std::int64_t bytes = std::max(row.most.bytes, row.most.bytes_received);
  const std::int64_t vote_bytes = levels * (ballot_bytes + ranks * note_bytes);
  if (!row.kind) {
    EXPECT_GE(row.most.steps, levels);  // No barrier can take fewer, so the counting works.
    EXPECT_LE(row.most.steps, 2 * levels);
    EXPECT_LE(row.most.messages, levels);
    EXPECT_LE(bytes, levels * ballot_bytes);
  } else if (row.part == large_part) {
    EXPECT_GE(bytes, array_bytes * 9 / 10);
    EXPECT_LE(bytes, 2 * array_bytes + (reduces(*row.kind) ? levels * ballot_bytes : vote_bytes));
  } else if (!splits(*row.kind) || reduces(*row.kind)) {
    // In a scatter or an all_to_all each pair has data of its own, which goes directly.
    EXPECT_LE(row.most.steps, 3 * levels);
    EXPECT_LE(row.most.messages, 2 * levels);
    EXPECT_LE(bytes, levels * array_bytes + vote_bytes);
  }
}

class NetworkCounts : public testing::TestWithParam<int> {};

INSTANTIATE_TEST_SUITE_P(Ranks, NetworkCounts, testing::Values(256, 257),
                         testing::PrintToStringParamName());

TEST_P(NetworkCounts, SmallCallsTakeLogStepsAndLargeOnesSendTwiceTheArray) {
  const int ranks = GetParam();
  std::cout << "| Call on " << ranks
            << " ranks | Array, bytes | Steps | Messages sent | Bytes sent | Bytes received |\n"
            << "|---|---|---|---|---|---|\n";
  for (const Row& row : count_each_call(ranks)) {
    const std::string call = row.kind ? name(*row.kind) : "barrier";
    const std::int64_t array_bytes = std::int64_t{4} * ranks * row.part;
    // A rank forwards chunks as they come, so a long call's chains depend on the timing.
    const std::string steps = row.part == large_part ? "" : std::to_string(row.most.steps);
    std::cout << "| `" << call << "` | " << array_bytes << " | " << steps << " | "
              << row.most.messages << " | " << row.most.bytes << " | " << row.most.bytes_received
              << " |\n";
    SCOPED_TRACE(call + " of " + std::to_string(array_bytes) + " bytes");
    expect_bounds(row, ranks, array_bytes);
  }
}

}  // namespace
}  // namespace shardwise::test
