// The global reductions that a GPU makes: tree sums, and those for which any order will do.
#include "collectives/subtrees.hpp"
#include "collectives/sum_parts.hpp"

namespace shardwise::detail {
namespace {

// Row-major, the terms of each sum are then a column.
View with_axis_first(View x, std::optional<int> axis) {
  for (int at = axis.value_or(0); at > 0; --at) x = x.transpose(at - 1, at);
  return x;
}

}  // namespace

void reduce_on_gpu(Call& call, std::span<const Range> rows, const View& x, std::optional<int> axis,
                   Op op, const View& result) {
  kernels::Queue& gpu = *call.place.gpu();
  const kernels::Reduction reduction{x.dtype(), op};
  const DType wide = reduction.accumulator();
  const std::int64_t columns = result.size(), bytes = columns * wide.itemsize();

  // A row for each subtree of each rank, and a last one of the identity.
  std::vector<Range> slots;
  Range slot;
  for (const Range part : rows)
    slots.push_back(slot = {slot.end, slot.end + count_subtrees(part) * bytes});
  std::byte* const partials = gpu.scratch(slot.end + bytes);
  const auto partials_of = [&](int rank) {
    return Region(partials + slots[rank].begin, slots[rank].size());
  };

  const std::byte* const terms = gpu.packed(Region(with_axis_first(x, axis)));
  std::byte* next = partials_of(call.rank).data;
  each_subtree(rows[call.rank], [&](Range subtree) {
    const std::int64_t skipped = (subtree.begin - rows[call.rank].begin) * result.nbytes();
    gpu.combine_rows({reduction, x.dtype(), wide}, terms + skipped, subtree.size(), columns,
                     std::exchange(next, next + bytes));
  });
  call.send(transport::everyone, partials_of(call.rank));
  each_peer(call, [&](int peer) { call.recv(peer, partials_of(peer)); });
  call.vote();
  call.complete();

  const auto add = [&](std::byte* left, const std::byte* right) {
    gpu.combine({reduction, wide, wide}, std::array<const std::byte*, 2>{left, right},
                std::array{left}, columns);
  };
  join_subtrees(rows, partials, bytes, add);
  const std::int64_t count = rows.back().end;
  kernels::Stage last(reduction, wide, x.dtype());
  if (is_rounded(x.dtype(), op)) {
    last.divisor = op == Op::mean ? count : 1;  // Even by 1, which leaves one kind of NaN.
  } else {
    gpu.fill_identity(Region(partials + slot.end, bytes), wide, op);
    if (count > 0) add(partials, partials + slot.end);
  }
  std::byte* const room = gpu.room_for(Region(result));
  gpu.combine(last, std::array<const std::byte*, 1>{partials}, std::array{room}, columns);
  gpu.settle(Region(result), room);
}

}  // namespace shardwise::detail
