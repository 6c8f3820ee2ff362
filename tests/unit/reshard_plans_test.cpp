// The planner on every pair of specs, without ranks.
#include <gtest/gtest.h>

#include <map>
#include <utility>

#include "conformance/splits.hpp"
#include "layout/reshard.hpp"

namespace shardwise::test {
namespace {

/// A set of the elements of an array that has at most 64.
using Set = std::uint64_t;

Set set_of(const Shape& whole, const Dims& corner, const Shape& shape, int axis = 0,
           std::int64_t outer = 0) {
  const std::int64_t first = outer * whole[axis] + corner[axis];
  if (axis == whole.size() - 1)
    return shape[axis] == 0 ? 0 : ~Set{0} >> (64 - shape[axis]) << first;
  Set set = 0;
  for (int i = 0; i < shape[axis]; ++i) set |= set_of(whole, corner, shape, axis + 1, first + i);
  return set;
}

/// The library's layout, beside what the oracle says that each rank holds.
struct Known {
  explicit Known(const Split& given)
      : split(given),
        layout(layout::Layout::make(layout::Grid(split.mesh), split.shape, split.spec, split.sizes,
                                    split.block)) {
    for (int rank = 0; rank < layout.grid().ranks(); ++rank) {
      const Part part = split.part(rank);
      held.push_back(set_of(split.shape, part.offset, part.shape));
      EXPECT_EQ(layout.box(rank).corner, part.offset) << split.describe();
      EXPECT_EQ(layout.box(rank).shape, part.shape) << split.describe();
    }
  }

  Split split;
  layout::Layout layout;
  std::vector<Set> held;
};

/// Says what is wrong with the ranks' plans; empty if nothing.
std::string fault(const Known& from, const Known& to) {
  const int ranks = static_cast<int>(from.held.size());
  const auto set = [&](const layout::Box& box) {
    return set_of(from.split.shape, box.corner, box.shape);
  };
  std::vector<Set> sent(ranks * ranks);
  std::vector<Set> received(ranks * ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    const layout::Moves moves = layout::plan_moves(from.layout, to.layout, rank);
    Set has = moves.kept ? set(*moves.kept) : 0;
    if (has != (from.held[rank] & to.held[rank])) return "a rank doesn't keep what it has";
    for (const layout::Move& move : moves.recvs) {
      const Set elements = set(move.box);
      if (elements == 0 || (has & elements) != 0) return "a rank gets nothing, or what it has";
      if (std::exchange(received.at(move.peer * ranks + rank), elements) != 0)
        return "two receives from one rank";
      has |= elements;
    }
    if (has != to.held[rank]) return "a rank ends up with other elements than its own";
    for (const layout::Move& move : moves.sends) {
      const Set elements = set(move.box);
      if (elements == 0 || (elements & ~from.held[rank]) != 0)
        return "a rank sends nothing, or what it lacks";
      if (std::exchange(sent.at(rank * ranks + move.peer), elements) != 0)
        return "two sends to one rank";
    }
  }
  return sent == received ? "" : "the sends don't match the receives";
}

/// Each spec with its default boundaries, or with random ones if there is a `random`.
std::vector<Known> layouts(const MeshShape& mesh, const Shape& shape, Random* random) {
  std::vector<Known> all;
  for (const Spec& spec : all_specs(mesh, shape.size())) {
    all.emplace_back(random ? random_split(*random, mesh, shape, spec) : Split{mesh, shape, spec});
  }
  return all;
}

void check_every_pair(const MeshShape& from_mesh, const MeshShape& to_mesh, const Shape& shape) {
  Random random(product(shape));
  for (int round = 0; round < seed_count(2); ++round) {
    const std::vector<Known> targets = layouts(to_mesh, shape, round == 0 ? nullptr : &random);
    for (const Known& from : layouts(from_mesh, shape, round == 0 ? nullptr : &random)) {
      for (const Known& to : targets) {
        ASSERT_EQ(fault(from, to), "") << from.split.describe() << " to " << to.split.describe();
      }
    }
  }
}

const MeshShape line{{"x", 6}};
const MeshShape plane{{"x", 2}, {"y", 3}};
const MeshShape brick{{"x", 2}, {"y", 3}, {"z", 2}};

TEST(ReshardPlans, TheOracleListsEverySpec) {
  EXPECT_EQ(all_specs(plane, 2).size(), 11U);
  EXPECT_EQ(all_specs(brick, 3).size(), 106U);
}

TEST(ReshardPlans, EveryPairOfSpecsMovesTheMinimum) {
  for (const MeshShape& mesh : {line, plane, brick}) {
    for (const Shape& shape : {Shape{29}, Shape{3}, Shape{9, 7}, Shape{0, 3}})
      check_every_pair(mesh, mesh, shape);
  }
  for (const MeshShape& mesh : {line, plane}) check_every_pair(mesh, mesh, {5, 3, 4});
  const MeshShape cube{{"x", 2}, {"y", 2}, {"z", 2}};
  check_every_pair(cube, cube, {5, 3, 4});
}

TEST(ReshardPlans, SoDoesEveryPairOnTwoMeshes) {
  check_every_pair(line, plane, {9, 7});
  check_every_pair(plane, line, {5, 3, 4});
  check_every_pair(plane, {{"y", 3}, {"w", 1}, {"x", 2}}, {9, 7});
  check_every_pair(brick, {{"a", 4}, {"b", 3}}, {9, 7});
}

// Where all moves are of one size, no replica makes more than its share of them, rounded up.
TEST(ReshardPlans, ReplicasShareTheSending) {
  const layout::Grid grid({{"x", 4}, {"y", 2}, {"z", 2}});
  const std::vector<Spec> specs = all_specs(grid.axes(), 2);
  for (const Spec& from_spec : specs) {
    const auto from = layout::Layout::make(grid, {16, 16}, from_spec);
    for (const Spec& to_spec : specs) {
      const auto to = layout::Layout::make(grid, {16, 16}, to_spec);
      std::map<Sizes, Sizes> sends_of_replicas;
      for (int rank = 0; rank < grid.ranks(); ++rank) {
        const Dims corner = from.box(rank).corner;
        sends_of_replicas[{corner[0], corner[1]}].push_back(
            std::ssize(layout::plan_moves(from, to, rank).sends));
      }
      for (const auto& [corner, sends] : sends_of_replicas) {
        ASSERT_LE(std::ranges::max(sends) - std::ranges::min(sends), 1)
            << from.description() << " to " << to.description() << ": "
            << testing::PrintToString(sends);
      }
    }
  }
}

}  // namespace
}  // namespace shardwise::test
