#include "support/scenario.hpp"

#include <algorithm>

#include "support/arithmetic.hpp"

namespace shardwise::test {
namespace {

Shape random_shape(Random& random, int min_ndim, std::int64_t max_elements) {
  const int ndim = std::max(min_ndim, random.one_in(3) ? random.below(9) : 1 + random.below(3));
  Sizes extents(ndim);
  for (int axis = 0; axis < ndim; ++axis) {
    const bool is_long = axis == ndim - 1 && !random.one_in(3);
    const std::int64_t most = std::min<std::int64_t>(max_elements, ndim > 3 ? 3 : 12);
    extents[axis] = random.between(1, std::max<std::int64_t>(is_long ? max_elements : most, 1));
    max_elements /= extents[axis];
  }
  if (ndim > 0) std::swap(extents.back(), extents[random.below(ndim)]);
  if (ndim > 0 && random.one_in(12)) extents[random.below(ndim)] = 0;
  return extents;
}

Sizes random_sizes(Random& random, std::int64_t extent, int parts) {
  Sizes sizes(parts);
  for (std::int64_t& size : sizes) {
    size = random.one_in(4) ? 0 : random.between(0, std::min(extent, 2 * extent / parts + 1));
    extent -= size;
  }
  sizes[random.below(parts)] += extent;
  return sizes;
}

Call random_call(Random& random, int size, Kind kind, DType dtype, int ndim) {
  Call call{.kind = kind, .exclusive = random.one_in(2), .root = random.below(size)};
  if (reduces(kind)) call.op = random.pick(ops_for(dtype));
  if (random.one_in(2)) call.precision = Precision::native;
  if (ndim > 0) {
    call.split_axis = random.below(ndim);
    call.concat_axis = random.below(ndim);
  }
  return call;
}

void hold_constant(Tensor& tensor, int axis) {
  if (tensor.nbytes() == 0 || tensor.shape[axis] > 64) return;
  tensor = concatenate(std::vector(tensor.shape[axis], slice(tensor, axis, 0, 1)), axis);
  tensor.constant_axis = axis;
}

void drop_inputs_off_root(Scenario& scenario) {
  for (int rank = 0; rank < scenario.size(); ++rank) {
    const Call& call = scenario.calls[rank];
    if (from_root(call.kind) && rank != call.root) scenario.inputs[rank] = {};
  }
}

/// Gives the ranks the differences that the kind allows.
void vary(Random& random, int size, Call& call, Shape& shape) {
  if (!joins(call.kind)) return;
  std::int64_t& extent = shape[call.concat_axis];
  extent = random.one_in(5) ? 0 : random.between(0, extent);
  if (call.kind == Kind::all_to_all && call.split_axis == call.concat_axis) {
    call.sizes = random.one_in(3) ? Sizes() : random_sizes(random, extent, size);
  }
}

}  // namespace

std::string Scenario::describe() const {
  const Call& call = calls[0];
  std::string text = name(call.kind) + "(op=" + std::string(to_string(call.op)) +
                     (call.precision == Precision::native ? ", native" : "") +
                     (call.exclusive ? ", exclusive" : "") + ", root=" + std::to_string(call.root) +
                     ", split_axis=" + std::to_string(call.split_axis) +
                     ", concat_axis=" + std::to_string(call.concat_axis) + ") of";
  for (int rank = 0; rank < size(); ++rank) {
    const Tensor& input = inputs[rank];
    text += input.absent() ? " none" : " " + input.dtype.name() + to_string(input.shape);
    for (const std::int64_t part : calls[rank].sizes) text += "/" + std::to_string(part);
  }
  return text;
}

Scenario uniform_scenario(Random& random, int size, const Call& call, DType dtype,
                          const Shape& shape, Values values) {
  Scenario scenario{std::vector(size, call), std::vector<Tensor>(size)};
  for (Tensor& input : scenario.inputs) input = random_tensor(random, dtype, shape, values);
  drop_inputs_off_root(scenario);
  return scenario;
}

Scenario random_scenario(Random& random, int size, Kind kind, std::int64_t max_bytes) {
  const DType dtype = random.pick(reduces(kind) ? numeric_dtypes() : all_dtypes());
  const int min_ndim = splits(kind) || joins(kind) ? 1 : 0;
  const Shape common_shape = random_shape(random, min_ndim, max_bytes / dtype.itemsize());
  const int ndim = common_shape.size();
  Call common_call = random_call(random, size, kind, dtype, ndim);
  if (splits(kind) && random.one_in(2)) {
    common_call.sizes = random_sizes(random, common_shape[common_call.split_axis], size);
  }
  const auto values = static_cast<Values>(random.below(3));
  const bool uneven = !random.one_in(3);
  const bool from_the_end = random.one_in(3);

  Scenario scenario;
  for (int rank = 0; rank < size; ++rank) {
    Call call = common_call;
    Shape shape = common_shape;
    if (uneven) vary(random, size, call, shape);
    if (kind == Kind::scatter && rank != call.root && random.one_in(2)) call.sizes.clear();
    if (from_the_end) {
      call.split_axis -= ndim;
      call.concat_axis -= ndim;
    }
    scenario.calls.push_back(call);
    scenario.inputs.push_back(random_tensor(random, dtype, shape, values));
    if (ndim > 0 && product(shape) < 8192 && random.one_in(10)) {
      hold_constant(scenario.inputs.back(), random.below(ndim));
    }
  }
  drop_inputs_off_root(scenario);
  return scenario;
}

}  // namespace shardwise::test
