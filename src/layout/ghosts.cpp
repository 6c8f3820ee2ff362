#include "layout/ghosts.hpp"

#include <algorithm>

#include "core/checks.hpp"

namespace shardwise::layout {
namespace {

// Only a halo that wraps around a short axis very many times comes near this.
constexpr std::int64_t max_pieces = std::int64_t{1} << 20;

/// On one axis, a run of a part's padded indices that stands for a run of one owner's.
struct Stretch {
  int part, owner;
  std::int64_t at, from, length;  // In the padded indices of the part, and of the owner.
  bool is_ghost;
};

struct Edge {
  const Cuts& cuts;
  Width width;
  bool periodic;

  /// Calls `visit` on a part's stretches, in order.
  template <class Visit>
  void each_stretch(int part, Visit visit) const {
    const Range own = cuts.part(part);
    const std::int64_t extent = cuts.bounds.back();
    const auto walk = [&](Range range, bool is_ghost) {
      if (!periodic) range = {std::max<std::int64_t>(range.begin, 0), std::min(range.end, extent)};
      for (std::int64_t index = range.begin; index < range.end;) {
        const std::int64_t wrapped = (index % extent + extent) % extent;
        const int owner = cuts.part_of(wrapped);
        const Range theirs = cuts.part(owner);
        const std::int64_t length = std::min(range.end - index, theirs.end - wrapped);
        visit(Stretch{part, owner, index - own.begin + width.before,
                      wrapped - theirs.begin + width.before, length, is_ghost});
        index += length;
      }
    };
    walk({own.begin - width.before, own.begin}, true);
    walk(own, false);
    walk({own.end, own.end + width.after}, true);
  }
};

template <class T>
T on_axis(const PerAxis<T>& entries, const char* name, const Shape& shape, int axis) {
  if (entries.size() != 1 && std::ssize(entries) != shape.size()) {
    reject(name, " has ", entries.size(), " entries, but the shape is ", shape);
  }
  return entries[entries.size() == 1 ? 0 : axis];
}

Edge edge_of(const Layout& layout, const HaloOptions& options, int axis) {
  const Shape& shape = layout.shape();
  const Edge edge{layout.cuts()[axis], on_axis(options.width, "width", shape, axis),
                  on_axis(options.periodic, "periodic", shape, axis)};
  for (const std::int64_t width : {edge.width.before, edge.width.after}) {
    if (width < 0) reject("width ", width, " on axis ", axis, " is negative");
    if (width > 0 && edge.periodic && shape[axis] == 0) {
      reject("axis ", axis, " of shape ", shape, " is empty, so it can't be periodic");
    }
    const bool wraps_too_often =
        edge.periodic && width > 0 && width / shape[axis] > max_pieces / edge.cuts.parts();
    if (wraps_too_often || width > (std::int64_t{1} << 60))
      reject("width ", width, " is too large for shape ", shape);
  }
  return edge;
}

// A box for each choice of one stretch on every axis. `peer` and `corner` say whose side it is.
std::vector<Move> combine_stretches(const Layout& layout,
                                    const std::vector<std::vector<Stretch>>& stretches,
                                    bool corners, int rank, int Stretch::*peer,
                                    std::int64_t Stretch::*corner) {
  Dims counts;
  for (const auto& each : stretches) counts.push_back(std::ssize(each));
  const std::int64_t pieces = count_bytes(counts, 1);
  if (pieces < 0 || pieces > max_pieces)
    reject("the halo has over ", max_pieces, " pieces on one rank");
  std::vector<Move> moves;
  each_choice(counts, [&](const Dims& choice) {
    Move move{rank, {counts, counts}};
    int ghost_axes = 0;
    for (int axis = 0; axis < counts.size(); ++axis) {
      const Stretch& stretch = stretches[axis][choice[axis]];
      move.peer = layout.grid().move(move.peer, layout.cuts()[axis].over, stretch.*peer);
      move.box.corner[axis] = stretch.*corner;
      move.box.shape[axis] = stretch.length;
      ghost_axes += stretch.is_ghost ? 1 : 0;
    }
    if (ghost_axes == 1 || (ghost_axes > 1 && corners)) moves.push_back(move);
  });
  std::ranges::stable_sort(moves, {}, &Move::peer);
  return moves;
}

}  // namespace

Ghosts plan_ghosts(const Layout& layout, const HaloOptions& options, int rank) {
  Ghosts plan;
  plan.interior = layout.box(rank);
  plan.padded = plan.interior.shape;
  std::vector<std::vector<Stretch>> needed(layout.ndim()), owned(layout.ndim());
  for (int axis = 0; axis < layout.ndim(); ++axis) {
    const Edge edge = edge_of(layout, options, axis);
    plan.interior.corner[axis] = edge.width.before;
    plan.padded[axis] += edge.width.before + edge.width.after;
    plan.widths.insert(plan.widths.end(), {edge.width.before, edge.width.after});
    plan.periodic.push_back(edge.periodic ? 1 : 0);
    const int own = layout.part_index(rank, axis);
    for (int part = 0; part < edge.cuts.parts(); ++part) {
      edge.each_stretch(part, [&](const Stretch& stretch) {
        if (stretch.part == own) needed[axis].push_back(stretch);
        if (stretch.owner == own) owned[axis].push_back(stretch);
      });
    }
  }
  require_bytes(plan.padded, DType::uint8);
  plan.ghosts =
      combine_stretches(layout, needed, options.corners, rank, &Stretch::owner, &Stretch::at);
  plan.owned =
      combine_stretches(layout, owned, options.corners, rank, &Stretch::part, &Stretch::from);
  return plan;
}

}  // namespace shardwise::layout
