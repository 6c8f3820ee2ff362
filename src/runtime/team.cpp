// What a Team adds to a group's checks: counts, and overlaps between different ranks' arrays.
// The group's vote checks shape, dtype and device before any rank writes.
#include "shardwise/team.hpp"

#include "core/checks.hpp"
#include "core/overlap.hpp"
#include "runtime/crew.hpp"

namespace shardwise {
namespace {

constexpr int no_root = -1;

bool is_usable(const View& view) {
  return view.nbytes() > 0 && view.data() != nullptr && view.device() == Device();
}

/// One call's arrays, by rank.
class Arrays {
 public:
  Arrays(const char* call, int size, Team::Inputs inputs, const PerRank<Output>& outs, int root)
      : xs(std::move(inputs)), out(size) {
    if (std::ssize(xs) != size) {
      reject(call, ": a team of ", size, " takes ", size, " arrays, not ", xs.size());
    }
    const bool root_alone = root != no_root && outs.size() == 1;
    if (!outs.empty() && !root_alone && std::ssize(outs) != size) {
      reject(call, ": out has ", outs.size(), " entries, but the team has ", size, " ranks");
    }
    for (int rank = 0; rank < size && !outs.empty(); ++rank) {
      if (root == no_root || rank == root) out[rank] = outs[root_alone ? 0 : rank];
    }
    for (int rank = 0; rank < size; ++rank) separate(call, rank);
  }

  Team::Inputs xs;
  std::vector<Output> out;

 private:
  void separate(const char* call, int rank) {
    for (int other = 0; other < std::ssize(out); ++other) {
      if (other == rank || !is_usable(out[other])) continue;
      if (is_usable(out[rank]) && overlaps(out[rank], out[other])) {
        reject(call, ": the outs of ranks ", rank, " and ", other, " overlap");
      }
      if (is_usable(xs[rank]) && overlaps(xs[rank], out[other])) {
        xs[rank] = copies_.emplace_back(Array::copy_of(xs[rank]));
      }
    }
  }

  std::vector<Array> copies_;
};

int checked_root(const char* call, int root, int size) {
  if (root < 0 || root >= size)
    reject(call, ": root ", root, " is not a rank of this team of ", size);
  return root;
}

Team::Inputs at_root(const char* call, const View& x, int root, int size) {
  Team::Inputs xs;
  xs.resize(size);
  xs[checked_root(call, root, size)] = x;
  return xs;
}

template <class Crew, class Body>
Team::Results run(Crew& crew, const char* call, const Team::Inputs& xs, const PerRank<Output>& outs,
                  int root, Body body) {
  const Arrays arrays(call, crew.size(), xs, outs, root);
  Team::Results results(crew.size());
  crew.run([&](const Group& group) {
    results[group.rank()] = body(group, arrays.xs[group.rank()], arrays.out[group.rank()]);
  });
  return results;
}

}  // namespace

Team::Team(int size)
    : crew_(new Crew(size), [](Crew* crew) {
        if (crew->in_own_process()) delete crew;
      }) {}

int Team::size() const noexcept { return crew_->size(); }
void Team::close() const { crew_->close(); }

Team::Results Team::all_reduce(const Inputs& xs, const TeamAllReduceOptions& o) const {
  return run(*crew_, "all_reduce", xs, o.out, no_root, [&](auto& group, auto& x, auto& out) {
    return group.all_reduce(x, {.op = o.op, .precision = o.precision, .out = out});
  });
}

Array Team::reduce(const Inputs& xs, const TeamReduceOptions& o) const {
  const int root = checked_root("reduce", o.root, size());
  return run(*crew_, "reduce", xs, o.out, root, [&](auto& group, auto& x, auto& out) {
    return group.reduce(x, {.op = o.op, .root = root, .precision = o.precision, .out = out});
  })[root];
}

Team::Results Team::scan(const Inputs& xs, const TeamScanOptions& o) const {
  return run(*crew_, "scan", xs, o.out, no_root, [&](auto& group, auto& x, auto& out) {
    return group.scan(x,
                      {.op = o.op, .exclusive = o.exclusive, .precision = o.precision, .out = out});
  });
}

Team::Results Team::reduce_scatter(const Inputs& xs, const TeamReduceScatterOptions& o) const {
  return run(*crew_, "reduce_scatter", xs, o.out, no_root, [&](auto& group, auto& x, auto& out) {
    return group.reduce_scatter(
        x, {.op = o.op, .axis = o.axis, .sizes = o.sizes, .precision = o.precision, .out = out});
  });
}

Team::Results Team::broadcast(const View& x, const TeamBroadcastOptions& o) const {
  const Inputs xs = at_root("broadcast", x, o.root, size());
  return run(*crew_, "broadcast", xs, o.out, no_root, [&](auto& group, auto& own, auto& out) {
    return group.broadcast(own, {.root = o.root, .out = out});
  });
}

Team::Results Team::scatter(const View& x, const TeamScatterOptions& o) const {
  const Inputs xs = at_root("scatter", x, o.root, size());
  return run(*crew_, "scatter", xs, o.out, no_root, [&](auto& group, auto& own, auto& out) {
    return group.scatter(own, {.axis = o.axis, .root = o.root, .sizes = o.sizes, .out = out});
  });
}

Team::Results Team::all_gather(const Inputs& xs, const TeamAllGatherOptions& o) const {
  return run(*crew_, "all_gather", xs, o.out, no_root, [&](auto& group, auto& x, auto& out) {
    return group.all_gather(x, {.axis = o.axis, .out = out});
  });
}

Array Team::gather(const Inputs& xs, const TeamGatherOptions& o) const {
  const int root = checked_root("gather", o.root, size());
  return run(*crew_, "gather", xs, o.out, root, [&](auto& group, auto& x, auto& out) {
    return group.gather(x, {.axis = o.axis, .root = root, .out = out});
  })[root];
}

Team::Results Team::all_to_all(const Inputs& xs, const TeamAllToAllOptions& o) const {
  if (!o.sizes.empty() && std::ssize(o.sizes) != size()) {
    reject("all_to_all: sizes has ", o.sizes.size(), " lists, but the team has ", size(), " ranks");
  }
  return run(*crew_, "all_to_all", xs, o.out, no_root, [&](auto& group, auto& x, auto& out) {
    AllToAllOptions own{.split_axis = o.split_axis, .concat_axis = o.concat_axis, .out = out};
    if (!o.sizes.empty()) own.sizes = o.sizes[group.rank()];
    return group.all_to_all(x, own);
  });
}

Team::Results Team::sum(const Inputs& xs, const TeamSumOptions& o) const {
  return run(*crew_, "sum", xs, o.out, no_root, [&](auto& group, auto& x, auto& out) {
    return group.sum(x, {.axis = o.axis, .method = o.method, .out = out});
  });
}

// Every rank has read its index before any rank writes, so an `out` may overlap the indices too.
Team::Results Team::sum_by_index(const Inputs& values, const Inputs& indices,
                                 const std::vector<std::int64_t>& n_local,
                                 const TeamSumByIndexOptions& o) const {
  if (std::ssize(indices) != size() || std::ssize(n_local) != size()) {
    reject("sum_by_index: indices has ", indices.size(), " entries and n_local has ",
           n_local.size(), ", but the team has ", size(), " ranks");
  }
  return run(*crew_, "sum_by_index", values, o.out, no_root, [&](auto& group, auto& x, auto& out) {
    return group.sum_by_index(x, indices[group.rank()], n_local[group.rank()], {.out = out});
  });
}

}  // namespace shardwise
