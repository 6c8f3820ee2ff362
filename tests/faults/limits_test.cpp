// Hosts that allow little, and the stated limits.
#include <sched.h>
#include <sys/resource.h>

#include "faults/process.hpp"

namespace shardwise::test {
namespace {

TEST(Limits, AreRefusedAtOnce) {
  EXPECT_RAISES(ArgumentError, join(unique_name(), 0, 513), "1 to 512 ranks, not 513");
  EXPECT_RAISES(ArgumentError, static_cast<void>(Shape(std::vector<std::int64_t>(9, 1))), "8 axes");
  EXPECT_RAISES(ArgumentError, Array::empty({1L << 31, 1L << 31}, DType::float64), "overflows");
}

TEST(Limits, AFileSizeLimitIsAnErrorAndNotASignal) {
  auto ranks = launch(2, [](const Group& group) {
    const rlimit limit{8 << 20, 8 << 20};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
    EXPECT_RAISES(ResourceError, group.shared_empty({16 << 20}, DType::uint8), "ulimit -f");
    EXPECT_EQ(group.all_reduce(1), 2);
  });
  expect_exits(ranks);
}

TEST(Limits, FourRanksShareOneCore) {
  const int core = sched_getcpu();
  ASSERT_GE(core, 0);
  // Pinned before joining, which is when ranks learn that they outnumber the cores.
  Process pinned([&] {
    cpu_set_t cores{};
    CPU_SET(core, &cores);
    ASSERT_EQ(sched_setaffinity(0, sizeof cores, &cores), 0);
    auto ranks = launch(4, [](const Group& group) {
      for (int turn = 0; turn < 1000; ++turn) {
        ASSERT_EQ(group.all_reduce(turn + group.rank()), 4 * turn + 6);
      }
    });
    expect_exits(ranks);
  });
  EXPECT_EQ(pinned.wait(), "exit 0");
}

}  // namespace
}  // namespace shardwise::test
