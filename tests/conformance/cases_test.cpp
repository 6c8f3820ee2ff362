// Worked examples of the layouts and the arithmetic that collective libraries often get wrong.
#include <bit>

#include "conformance/suite.hpp"
#include "transport/shm/tuning.hpp"

namespace shardwise::test {
namespace {

template <class T = Ints>
T mine(const Group& group, std::initializer_list<T> by_rank) {
  return by_rank.begin()[group.rank()];
}

GROUP_TEST_ON(2, Layouts, AllGatherJoinsColumns) {
  const Ints x = mine(group, {{1, 2, 3, 4}, {5, 6, 7, 8}});
  const Array joined = group.all_gather(view(x.data(), {2, 2}), {.axis = 1});
  EXPECT_TRUE(holds(joined, {2, 4}, {1, 2, 5, 6, 3, 4, 7, 8}));
}

GROUP_TEST_ON(3, Layouts, AllGatherPassesOverAnEmptyPart) {
  EXPECT_TRUE(holds(group.all_gather(mine(group, {{1, 2}, {}, {3}})), {3}, {1, 2, 3}));
}

GROUP_TEST(Layouts, AllGatherOfNothingKeepsTheShape) {
  EXPECT_TRUE(holds(group.all_gather(View(nullptr, DType::int32, {0, 3})), {0, 3}, {}));
  expect_usable(group);
}

GROUP_TEST_ON(2, Layouts, ReduceScatterSplitsColumns) {
  const Ints x = {1, 2, 3, 4};
  const Array part = group.reduce_scatter(view(x.data(), {2, 2}), {.axis = 1});
  EXPECT_TRUE(holds(part, {2, 1}, mine(group, {{2, 6}, {4, 8}})));
}

GROUP_TEST_ON(2, Layouts, ReduceScatterReadsATransposedView) {
  const Ints x = {0, 1, 2, 3, 4, 5, 6, 7};
  const Array part = group.reduce_scatter(view(x.data(), {2, 2, 2}).transpose(1, 2));
  EXPECT_TRUE(holds(part, {1, 2, 2}, mine(group, {{0, 4, 2, 6}, {8, 12, 10, 14}})));
}

GROUP_TEST_ON(2, Layouts, ScatterStartsAtRankZeroWhateverTheRoot) {
  const Ints x = {10, 20, 30, 40};
  const Array part = group.scatter(group.rank() == 1 ? View(x) : View(), {.root = 1});
  EXPECT_TRUE(holds(part, {2}, mine(group, {{10, 20}, {30, 40}})));
}

GROUP_TEST_ON(2, Layouts, ScatterGivesTheFirstRanksMore) {
  const Ints x = {1, 2, 3, 4, 5, 6};
  EXPECT_TRUE(holds(group.scatter(view(x.data(), {3, 2})), {2 - group.rank(), 2},
                    mine(group, {{1, 2, 3, 4}, {5, 6}})));
}

GROUP_TEST(Layouts, BroadcastIntoAColumnLeavesTheOthers) {
  const Ints x = {1, 2, 3, 4};
  Ints out = {9, 9, 9, 9};
  group.broadcast(view(x.data(), {2}, {8}), {.out = view(out.data(), {2}, {8})});
  EXPECT_EQ(out, (Ints{1, 9, 3, 9}));
}

GROUP_TEST(Layouts, BroadcastDoesNotPassThroughFloat) {
  EXPECT_EQ(group.broadcast(std::int64_t{group.rank() == 0 ? 16777217 : 0}), 16777217);
}

GROUP_TEST_ON(2, Layouts, AllToAllWorksInPlace) {
  Ints x = mine(group, {{0, 1}, {2, 3}});
  group.all_to_all(x, {.out = x});
  EXPECT_EQ(x, mine(group, {{0, 2}, {1, 3}}));
}

GROUP_TEST_ON(2, Layouts, AllToAllReachesARankThatSendsNothing) {
  const Array got =
      group.all_to_all(mine(group, {{7, 8}, {}}), {.sizes = mine<Sizes>(group, {{1, 1}, {0, 0}})});
  EXPECT_TRUE(holds(got, {1}, {7 + group.rank()}));
}

GROUP_TEST(Layouts, InputAndOutAreIgnoredOffTheRoot) {
  const Ints x(group.rank() + 1, 5);
  EXPECT_TRUE(holds(group.broadcast(x), {1}, {5}));
  Ints out(group.rank() + 1, -1);
  EXPECT_EQ(group.reduce(Ints{1}, {.out = out}).has_value(), group.rank() == 0);
  EXPECT_EQ(out, Ints(out.size(), group.rank() == 0 ? group.size() : -1));
}

GROUP_TEST(Layouts, ScalarsGiveScalars) {
  const int rank = group.rank();
  const int last = group.size() - 1;
  EXPECT_EQ(group.all_reduce(rank + 0.5, {.op = Op::max}), last + 0.5);
  EXPECT_EQ(group.scan(2, {.exclusive = true}), 2 * rank);
  EXPECT_EQ(group.broadcast(rank, {.root = last}), last);
  EXPECT_EQ(group.reduce(1, {.root = last}), rank == last ? std::optional(last + 1) : std::nullopt);
  EXPECT_EQ(group.start().all_reduce(1).wait().item<int>(), last + 1);
}

GROUP_TEST_ON(3, Huge, AllGatherReachesPastTwoGibibytes) {
  if (!long_run()) GTEST_SKIP() << "needs 12 GiB of memory; set SHARDWISE_TEST_LONG=1";
  constexpr std::int64_t part = std::int64_t{1} << 30;
  const Array x = Array::empty({part}, DType::uint8);
  std::memset(x.data(), group.rank() + 1, part);
  const Array joined = group.all_gather(x);
  ASSERT_EQ(joined.size(), 3 * part);
  EXPECT_EQ(joined.span<std::uint8_t>()[2 * part], 3);
  for (int rank = 0; rank < 3; ++rank) {
    std::memset(x.data(), rank + 1, part);
    EXPECT_EQ(std::memcmp(&joined.span<std::uint8_t>()[rank * part], x.data(), part), 0) << rank;
  }
}

GROUP_TEST_ON(4, Arithmetic, BFloat16RoundsOnceUnlessNative) {
  const BFloat16 x(group.rank() == 0 ? 256.0F : 1.0F);
  EXPECT_EQ(static_cast<float>(group.all_reduce(x)), 260);
  EXPECT_EQ(static_cast<float>(group.all_reduce(x, {.precision = Precision::native})), 258);
}

GROUP_TEST_ON(3, Arithmetic, EverySlotIsSummedInOneOrder) {
  const auto value = std::bit_cast<std::array<unsigned char, 4>>(mine(group, {1e8F, 1.0F, -1e8F}));
  for (const std::int64_t threshold : transport::shm::thresholds) {
    const std::int64_t edge = threshold / 4;
    for (const std::int64_t n : {edge - 1, edge, edge + 1, 3 * edge - 3, 3 * edge, 3 * edge + 3}) {
      if (n > edge + 1 && threshold > 1 << 20 && !long_run()) continue;
      const Bytes input = Tensor{DType::float32, {n}, {value.begin(), value.end()}}.bytes();
      const View ordinary(input.data(), DType::float32, {n});
      const Array shared = group.shared_empty({n}, DType::float32);
      copy(ordinary, shared);
      for (const View& x : {ordinary, View(shared)}) {
        const std::int64_t part = n / 3 + (group.rank() < n % 3 ? 1 : 0);
        EXPECT_EQ(difference(group.all_reduce(x), {DType::float32, {n}, {0}}), "");
        EXPECT_EQ(difference(group.reduce_scatter(x), {DType::float32, {part}, {0}}), "");
      }
    }
  }
}

GROUP_TEST(Arithmetic, NegativeZerosSumToNegativeZero) {
  EXPECT_EQ(std::bit_cast<std::uint64_t>(group.all_reduce(-0.0)), 1ULL << 63);
}

GROUP_TEST_ON(2, Arithmetic, NegativeZeroIsLessThanZero) {
  const Floats x = mine<Floats>(group, {{0.0F, -0.0F}, {-0.0F, 0.0F}});
  EXPECT_EQ(difference(group.all_reduce(x, {.op = Op::min}), {DType::float32, {2}, {0, 0, 0, 128}}),
            "");
  EXPECT_EQ(difference(group.all_reduce(x, {.op = Op::max}), {DType::float32, {2}, {0}}), "");
}

GROUP_TEST_ON(3, Arithmetic, MinAndMaxGiveTheCanonicalNaN) {
  Floats x(3, static_cast<float>(group.rank() + 1));
  x[group.rank()] = std::bit_cast<float>(0xffc01234);
  for (const Op op : {Op::min, Op::max}) {
    EXPECT_EQ(
        difference(group.all_reduce(x, {.op = op}), {DType::float32, {3}, {0, 0, 0xc0, 0x7f}}), "");
  }
}

GROUP_TEST_ON(2, Arithmetic, MeanDividesOnce) {
  const Floats x = mine<Floats>(group, {{2, 4, 6}, {4, 8, 12}});
  EXPECT_TRUE(holds<float>(group.all_reduce(x, {.op = Op::mean}), {3}, {3, 6, 9}));
}

}  // namespace
}  // namespace shardwise::test
