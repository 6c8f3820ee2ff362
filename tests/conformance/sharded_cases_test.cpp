// Shards, routes and halos, in cases small enough to check by eye.
#include "conformance/suite.hpp"

namespace shardwise::test {
namespace {

Ints mine(const Group& group, const std::vector<Ints>& each) { return each.at(group.rank()); }

Ints exchanged(const Group& group, const Ints& part) {
  const Halo halo = from_local(part, Mesh(group, {{"x", group.size()}}), {"x"})
                        .halo({.width = 1, .periodic = true});
  const Array padded = halo.empty();
  copy(part, halo.interior(padded));
  halo.exchange(padded);
  return padded.to_vector<int>();
}

GROUP_TEST_ON(2, ShardedCases, UnevenPartsSetTheBoundaries) {
  const ShardedArray array =
      from_local(mine(group, {{1}, {2, 3, 4}}), Mesh(group, {{"x", 2}}), {"x"});
  EXPECT_TRUE(holds(array.full(), {4}, {1, 2, 3, 4}));
  EXPECT_EQ(array.offset(), Dims(group.rank()));
}

GROUP_TEST_ON(4, ShardedCases, NothingIsPadded) {
  const ShardedArray array = shard(Ints{1, 2, 3, 4, 5}, Mesh(group, {{"x", 4}}), {"x"});
  EXPECT_EQ(array.local().to_vector<int>(), mine(group, {{1, 2}, {3}, {4}, {5}}));
  EXPECT_TRUE(holds(array.full(), {5}, {1, 2, 3, 4, 5}));
}

GROUP_TEST_ON(4, ShardedCases, SplitsOverSeveralMeshAxesNest) {
  const Mesh mesh(group, {{"x", 2}, {"y", 2}});
  const ShardedArray array = shard(Ints{1, 2, 3, 4, 5, 6}, mesh, {MeshAxes{"x", "y"}});
  EXPECT_EQ(array.local().to_vector<int>(), mine(group, {{1, 2}, {3}, {4, 5}, {6}}));
}

GROUP_TEST_ON(4, ShardedCases, SwappingMeshAxesMovesTwoElements) {
  const Ints whole{0, 1, 2, 3};
  const Mesh mesh(group, {{"x", 2}, {"y", 2}});
  const ShardedArray array = shard(view(whole.data(), {2, 2}), mesh, {"x", "y"});
  const std::int64_t before = group.stats().bytes_received;
  EXPECT_TRUE(holds(array.reshard({"y", "x"}).local(), {1, 1}, mine(group, {{0}, {2}, {1}, {3}})));
  EXPECT_EQ(group.all_reduce(group.stats().bytes_received - before), 2 * 4);
}

GROUP_TEST_ON(2, ShardedCases, ARouteIsStableAndReverseUndoesIt) {
  const Ints rows = mine(group, {{1, 2, 3}, {4}});
  const Ints destinations = mine(group, {{1, 0, 1}, {0}});
  const Route route = group.route(destinations);
  const Ints arrived = route(rows);
  EXPECT_EQ(arrived, mine(group, {{2, 4}, {1, 3}}));
  EXPECT_EQ(route.reverse(arrived).to_vector<int>(), rows);
  EXPECT_EQ(reshard_by_destination(rows, destinations, group), arrived);
}

GROUP_TEST(ShardedCases, RecordsTravelBesideOtherFields) {
  struct Atom {
    double position[3];
    int id;
  };
  const int previous = (group.rank() + group.size() - 1) % group.size();
  const std::vector<Atom> atoms{{{1, 2, 3}, -1}, {{4, 5, 6}, group.rank()}};
  const Ints pairs{0, 0, group.rank(), 7};
  const Route route = group.route(Ints{-1, (group.rank() + 1) % group.size()}, {.drop = -1});
  const auto [new_atoms, new_pairs] = route(atoms, view(pairs.data(), {2, 2}));
  ASSERT_EQ(new_atoms.size(), 1U);
  EXPECT_EQ(new_atoms[0].id, previous);
  EXPECT_EQ(new_atoms[0].position[2], 6);
  EXPECT_TRUE(holds(new_pairs, {1, 2}, {previous, 7}));
}

GROUP_TEST_ON(2, ShardedCases, APeriodicHaloWraps) {
  EXPECT_EQ(exchanged(group, mine(group, {{1, 2}, {3, 4}})),
            mine(group, {{4, 1, 2, 3}, {2, 3, 4, 1}}));
}

GROUP_TEST_ON(1, ShardedCases, APeriodicHaloWrapsOnOneRank) {
  EXPECT_EQ(exchanged(group, {1, 2, 3}), (Ints{3, 1, 2, 3, 1}));
}

}  // namespace
}  // namespace shardwise::test
