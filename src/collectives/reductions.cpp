// The collectives that combine: each is one fold.
#include "collectives/collectives.hpp"
#include "core/overlap.hpp"

namespace shardwise::detail {
namespace {

using Kind = transport::Fold::Kind;

template <class Options>
kernels::Reduction expect_reduction(Call& call, const View& x, const Options& options) {
  call.place.read(x, "x");
  const kernels::Reduction reduction{x.dtype(), options.op, options.precision};
  call.expect.array(x);
  call.expect.reduction(reduction);
  return reduction;
}

Array result_like(Call& call, const View& x, const Output& out) {
  if (out) call.place.write(out);
  return call.place.result(out, x.dtype(), x.shape());
}

// A fold works in place, but not on an input that its output overlaps in any other way.
const View& foldable(Call& call, const View& x, const View& result) {
  return same_elements(x, result) ? x : call.apart_from(result, x);
}

}  // namespace

Array all_reduce(Call& call, const View& x, const AllReduceOptions& options) {
  const auto reduction = expect_reduction(call, x, options);
  Array result = result_like(call, x, options.out);
  call.fold({reduction, Kind::all, foldable(call, x, result), result});
  return result;
}

Array reduce(Call& call, const View& x, const ReduceOptions& options) {
  const auto reduction = expect_reduction(call, x, options);
  require_rank(options.root, call.size, "root");
  call.expect.number("root", options.root);
  Array result = call.rank == options.root ? result_like(call, x, options.out) : Array();
  call.fold({reduction, Kind::root, foldable(call, x, result), result, options.root});
  return result;
}

Array scan(Call& call, const View& x, const ScanOptions& options) {
  const auto reduction = expect_reduction(call, x, options);
  if (options.exclusive) call.expect.text("exclusive");
  Array result = result_like(call, x, options.out);
  const Kind kind = options.exclusive ? Kind::exclusive : Kind::inclusive;
  call.fold({reduction, kind, foldable(call, x, result), result});
  if (options.exclusive && call.rank == 0) {
    call.place.fill_identity(Region(result), x.dtype(), options.op);
  }
  return result;
}

Array reduce_scatter(Call& call, const View& x, const ReduceScatterOptions& options) {
  const auto reduction = expect_reduction(call, x, options);
  const int axis = require_axis(options.axis, x.shape());
  const auto shares = split_extent(call, x.shape()[axis], options.sizes);
  call.expect.number("axis", axis);
  if (!is_even_split(options.sizes, x.shape()[axis])) call.expect.numbers("sizes", options.sizes);
  if (options.out) call.place.write(options.out);
  Array result = call.place.result(options.out, x.dtype(),
                                   with_extent(x.shape(), axis, shares[call.rank].size()));
  call.fold({reduction, Kind::shares, call.apart_from(result, x), result, 0, axis, shares});
  return result;
}

}  // namespace shardwise::detail
