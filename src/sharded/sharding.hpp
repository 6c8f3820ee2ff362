// The insides of meshes and sharded arrays, for the code that implements their calls.
#pragma once

#include <functional>
#include <map>

#include "collectives/group_state.hpp"
#include "layout/layout.hpp"
#include "shardwise/sharded.hpp"

namespace shardwise::detail {

struct MeshState {
  static MeshState& of(const Mesh& mesh) { return *mesh.state_; }

  [[nodiscard]] GroupState& group_state() const { return *Access::state(group); }

  /// Within a collective of the whole mesh, after its vote: runs `body` on the group of the ranks
  /// that differ on `axes` alone, in their order there. Its errors name ranks of the whole mesh,
  /// and its traffic counts for the whole mesh.
  Array among(Call& call, const layout::Axes& axes, const std::function<Array(const Group&)>& body);

  Group group;
  layout::Grid grid;
  std::vector<int> coords;
  std::vector<Group> lines;                      ///< For the user: one for each mesh axis.
  std::map<layout::Axes, Group> working_groups;  ///< For `among`, made on first use.
};

struct Sharding {
  using SharedLayout = std::shared_ptr<const layout::Layout>;

  static ShardedArray make(Input local, Mesh mesh, SharedLayout layout) {
    return {std::move(local), std::move(mesh), std::move(layout)};
  }
  static const SharedLayout& layout_of(const ShardedArray& array) { return array.layout_; }
};

/// Adds the dtype, shape and layout to what the ranks must agree on.
void expect_array(Call& call, const ShardedArray& array);

/// Within a collective: the local part of the same array in another layout. It votes.
Array reshard_within(Call& call, const ShardedArray& array, Sharding::SharedLayout to);

}  // namespace shardwise::detail
