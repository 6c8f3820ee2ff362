// Each collective by its definition.
#include "support/arithmetic.hpp"
#include "support/scenario.hpp"

namespace shardwise::test {
namespace {

int resolve(int axis, const Tensor& tensor) { return axis < 0 ? axis + tensor.shape.size() : axis; }

/// Where part `rank` of `whole` starts; `rank` may be `size`, for the end.
std::int64_t boundary(const Tensor& whole, const Call& call, int size, int rank) {
  const std::int64_t extent = whole.shape[resolve(call.split_axis, whole)];
  std::int64_t begin = 0;
  for (int before = 0; before < rank; ++before) {
    begin += call.sizes.empty() ? extent / size + (before < extent % size) : call.sizes[before];
  }
  return begin;
}

Tensor part(const Tensor& whole, const Call& call, int size, int rank) {
  return slice(whole, resolve(call.split_axis, whole), boundary(whole, call, size, rank),
               boundary(whole, call, size, rank + 1));
}

}  // namespace

Tensor expected(const Scenario& scenario, int rank) {
  const Call& call = scenario.calls[rank];
  const std::vector<Tensor>& inputs = scenario.inputs;
  const int size = scenario.size();
  const auto tree = [&](int count) {
    if (count == 0) return identity(inputs[0].dtype, inputs[0].shape, call.op);
    return reduce_tree(std::span(inputs).first(count), call.op, call.precision);
  };
  if (to_root(call.kind) && rank != call.root) return {};
  switch (call.kind) {
    case Kind::all_reduce:
    case Kind::reduce:
      return tree(size);
    case Kind::scan:
      return tree(call.exclusive ? rank : rank + 1);
    case Kind::reduce_scatter:
      return part(tree(size), call, size, rank);
    case Kind::broadcast:
      return inputs[call.root];
    case Kind::scatter:
      return part(inputs[call.root], scenario.calls[call.root], size, rank);
    case Kind::all_gather:
    case Kind::gather:
      return concatenate(inputs, resolve(call.concat_axis, inputs[0]));
    case Kind::all_to_all:
      break;
  }
  std::vector<Tensor> arrivals(size);
  for (int source = 0; source < size; ++source) {
    arrivals[source] = part(inputs[source], scenario.calls[source], size, rank);
  }
  return concatenate(arrivals, resolve(call.concat_axis, inputs[0]));
}

std::int64_t part_offset(const Scenario& scenario, int rank) {
  const Call& call = scenario.calls[rank];
  const Tensor& input = scenario.inputs[rank];
  if (input.absent() || call.kind == Kind::all_to_all) return 0;
  if (splits(call.kind)) return boundary(input, call, scenario.size(), rank);
  std::int64_t offset = 0;
  for (int before = 0; joins(call.kind) && before < rank; ++before) {
    offset += scenario.inputs[before].shape[resolve(call.concat_axis, input)];
  }
  return offset;
}

}  // namespace shardwise::test
