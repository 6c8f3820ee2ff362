// Every op on every dtype, in the tree and one after another; and the conversions.
#include <cstring>
#include <numeric>

#include "core/text.hpp"
#include "kernels/accumulate.hpp"
#include "kernels/digests.hpp"
#include "shardwise/error.hpp"

namespace shardwise::test {
namespace {

bool is_defined(const kernels::Reduction& reduction) {
  try {
    require_op(reduction.op, reduction.dtype, reduction.precision);
    return true;
  } catch (const ArgumentError&) {
    return false;
  }
}

Bytes in_tree(const kernels::Reduction& reduction, const std::vector<Bytes>& parts) {
  std::vector<const std::byte*> inputs(parts.size());
  for (std::size_t i = 0; i < parts.size(); ++i) inputs[i] = parts[i].data();
  Bytes result(parts[0].size());
  const kernels::Combiner combine(reduction);
  combine(inputs, std::array{result.data()}, std::ssize(result));
  return result;
}

Bytes in_turn(const kernels::Reduction& reduction, const std::vector<Bytes>& parts) {
  const kernels::Accumulator accumulator(reduction);
  Bytes result(parts[0].size()), total(2 * result.size());
  accumulator.begin(total.data(), parts[0].data(), std::ssize(result));
  for (const Bytes& part : std::span(parts).subspan(1)) {
    accumulator.add(total.data(), part.data(), std::ssize(result));
  }
  accumulator.finish(result.data(), total.data(), std::ssize(result), std::ssize(parts));
  return result;
}

void print_reduction(const kernels::Reduction& reduction, int contributions) {
  const std::string name = cat(reduction.op, " of ", contributions, " ", reduction.dtype,
                               reduction.precision == Precision::native ? " native" : "");
  Line tree(name + " in the tree"), turn(name + " in turn");
  Random random(contributions);
  for (const Mix mix : mixes) {
    // Shorter than a vector, and many vectors with a tail.
    for (const int count : {1, 7, 1103}) {
      std::vector<Bytes> parts(contributions);
      for (Bytes& part : parts) part = draw(random, reduction.dtype, count, mix);
      tree.add(in_tree(reduction, parts));
      turn.add(in_turn(reduction, parts));
    }
  }
}

// F16C quiets a signalling NaN as it widens it, and the portable loop does not. No result shows
// that, since what was widened is narrowed again.
Bytes with_quiet_nans(Bytes floats) {
  for (std::size_t at = 0; at < floats.size(); at += 4) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, &floats[at], 4);
    if ((bits & 0x7fff'ffff) > 0x7f80'0000) bits |= 0x0040'0000;
    std::memcpy(&floats[at], &bits, 4);
  }
  return floats;
}

void print_half_conversions(DType half, const kernels::HalfLoops& loops) {
  constexpr std::int64_t count = 1 << 16;
  std::vector<std::uint16_t> all(count);
  std::iota(all.begin(), all.end(), 0);
  Bytes wide(4 * count), narrow(2 * count);
  loops.widen(reinterpret_cast<const std::byte*>(all.data()), wide.data(), count);
  loops.narrow(wide.data(), narrow.data(), count);
  Line(cat(half, " to float32")).add(with_quiet_nans(wide));
  Line line(cat("float32 to ", half));
  line.add(narrow);
  Random random(0);
  for (const Mix mix : mixes) {
    loops.narrow(draw(random, DType::float32, count - 1, mix).data(), narrow.data(), count - 1);
    line.add(narrow);
  }
}

void print_float_conversions() {
  constexpr std::int64_t count = 10'007;
  const kernels::SumLoops& loops = kernels::table().sums;
  Line widened("float32 to float64"), narrowed("float64 to float32");
  Random random(0);
  for (const Mix mix : mixes) {
    Bytes wide(8 * count);
    loops.widen_float32(draw(random, DType::float32, count, mix).data(), wide.data(), count);
    widened.add(wide);
    wide = draw(random, DType::float64, count, mix);
    for (const auto rounding : {kernels::Rounding::nearest, kernels::Rounding::odd}) {
      std::vector<float> narrow(count);
      loops.narrow_float64(reinterpret_cast<double*>(wide.data()), narrow.data(), count, rounding);
      narrowed.add(narrow.data(), 4 * count);
    }
  }
}

}  // namespace

void print_reductions() {
  for (int code = 0; code < static_cast<int>(Code::opaque); ++code) {
    const DType dtype = dtype_from_code(static_cast<Code>(code), 0);
    for (int op = 0; op <= static_cast<int>(Op::bit_xor); ++op) {
      const kernels::Reduction reduction{dtype, static_cast<Op>(op)};
      if (!is_defined(reduction)) continue;
      for (int contributions = 1; contributions <= 8; ++contributions) {
        print_reduction(reduction, contributions);
        if (is_half(dtype))
          print_reduction({dtype, reduction.op, Precision::native}, contributions);
      }
    }
  }
}

void print_conversions() {
  print_half_conversions(DType::float16, kernels::table().float16);
  print_half_conversions(DType::bfloat16, kernels::table().bfloat16);
  print_float_conversions();
}

}  // namespace shardwise::test
