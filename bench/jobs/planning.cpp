// The time and memory that one rank needs to plan a reshard on a mesh of SIDE x SIDE ranks.
//
// No such group can be started on one host, so this calls the planner itself. It is a program of
// its own because it replaces operator new, to see the peak.
#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <new>

#include "job.hpp"
#include "layout/reshard.hpp"
#include "record.hpp"

namespace {
std::int64_t live_bytes = 0;
std::int64_t peak_bytes = 0;
}  // namespace

// Not inlined, or the compiler takes malloc for a mismatch with operator delete.
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  void* memory = std::malloc(bytes);
  if (memory == nullptr) throw std::bad_alloc();
  live_bytes += static_cast<std::int64_t>(malloc_usable_size(memory));
  peak_bytes = std::max(peak_bytes, live_bytes);
  return memory;
}
[[gnu::noinline]] void operator delete(void* memory) noexcept {
  live_bytes -= static_cast<std::int64_t>(malloc_usable_size(memory));
  std::free(memory);
}
void operator delete(void* memory, std::size_t) noexcept { operator delete(memory); }

namespace shardwise::bench {
namespace {

struct Change {
  std::string name;
  Spec from, to;
};

std::vector<Change> changes() {
  const MeshAxes xy{"x", "y"};
  const MeshAxes yx{"y", "x"};
  const MeshAxes none;
  return {{"(xy, None) to (None, yx)", {xy, none}, {none, yx}},
          {"(xy, None) to (yx, None)", {xy, none}, {yx, none}},
          {"(x, y) to (y, x)", {"x", "y"}, {"y", "x"}},
          {"(x, y) to (None, None)", {"x", "y"}, {none, none}},
          {"(x, None) to (None, xy)", {"x", none}, {none, xy}},
          {"(x, None) to (None, x)", {"x", none}, {none, "x"}},
          {"(y, None) to (None, None)", {"y", none}, {none, none}}};
}

struct Cost {
  double seconds = 0;
  std::int64_t bytes = 0;
};

/// From the specs to the moves, which must fill the rank's new part.
Cost plan_once(const layout::Grid& grid, const Change& change, int rank) {
  const Shape shape{100'003, 65'537};  // Primes, so that no boundaries line up.
  const std::int64_t before = peak_bytes = live_bytes;
  const auto begin = std::chrono::steady_clock::now();
  const auto from = layout::Layout::make(grid, shape, change.from);
  const auto to = layout::Layout::make(grid, shape, change.to);
  const layout::Moves moves = layout::plan_moves(from, to, rank);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - begin;

  std::int64_t elements = moves.kept ? moves.kept->elements() : 0;
  for (const layout::Move& move : moves.recvs) elements += move.box.elements();
  if (elements != to.box(rank).elements()) throw Error("wrong plan for " + change.name);
  return {time.count(), peak_bytes - before};
}

/// The worst of some ranks, each timed by the median of five plans.
void measure(int side, const Change& change) {
  const layout::Grid grid({{"x", side}, {"y", side}});
  Cost worst;
  for (const int rank : {0, 1, side, grid.ranks() / 3, grid.ranks() / 2, grid.ranks() - 1}) {
    std::array<Cost, 5> costs;
    for (Cost& cost : costs) cost = plan_once(grid, change, rank);
    std::ranges::sort(costs, {}, &Cost::seconds);
    worst = {std::max(worst.seconds, costs[2].seconds), std::max(worst.bytes, costs[2].bytes)};
  }
  print_record(change.name, DType::float32, 0, grid.ranks(), "seconds", worst.seconds);
  print_record(change.name, DType::float32, 0, grid.ranks(), "bytes",
               static_cast<double>(worst.bytes));
}

void run(std::span<const std::string> arguments) {
  if (arguments.empty() || arguments.front() != "planning") {
    throw ArgumentError("expected planning sides=SIDE,...");
  }
  for (const std::int64_t side : Settings(arguments.subspan(1)).numbers("sides")) {
    if (side < 2 || side > 1024) throw ArgumentError("sides must be from 2 to 1024");
    for (const Change& change : changes()) measure(static_cast<int>(side), change);
  }
}

}  // namespace
}  // namespace shardwise::bench

int main(int argc, char** argv) {
  try {
    shardwise::bench::run(std::vector<std::string>(argv + 1, argv + argc));
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
