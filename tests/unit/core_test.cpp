// Dtypes, half-precision numbers, shapes, views and arrays.
#include <bit>
#include <cmath>

#include "support/expect.hpp"
#include "support/half.hpp"
#include "support/operands.hpp"

namespace shardwise::test {
namespace {

TEST(DType, NamesRoundTrip) {
  for (const DType dtype : numeric_dtypes()) EXPECT_EQ(DType::from_name(dtype.name()), dtype);
  EXPECT_EQ(DType::boolean.name(), "bool");
  EXPECT_EQ(DType::bfloat16.name(), "bfloat16");
  EXPECT_RAISES(ArgumentError, DType::from_name("float128"), "float128");
}

TEST(DType, FollowsTheCppType) {
  struct Record {
    double position[3];
  };
  EXPECT_EQ(dtype_of<const long long>(), DType::int64);
  EXPECT_EQ(dtype_of<unsigned short>(), DType::uint16);
  EXPECT_EQ(dtype_of<std::complex<float>>(), DType::complex64);
  EXPECT_EQ(dtype_of<Record>(), DType::opaque(24));
}

TEST(DType, LabelsTellOpaqueTypesApart) {
  EXPECT_EQ(DType::opaque(2, "a"), DType::opaque(2, std::string("a")));
  EXPECT_NE(DType::opaque(2, "a"), DType::opaque(2, "b"));
  EXPECT_NE(DType::opaque(2, "a"), DType::opaque(4, "a"));
  EXPECT_NE(DType::opaque(2, "a"), DType::opaque(2));
  EXPECT_EQ(DType::opaque(2, "a").label(), "a");
}

TEST(Op, NamesRoundTrip) {
  for (int op = 0; op <= static_cast<int>(Op::bit_xor); ++op) {
    EXPECT_EQ(op_from_name(to_string(static_cast<Op>(op))), static_cast<Op>(op));
  }
  EXPECT_RAISES(ArgumentError, op_from_name("avg"), "avg");
}

/// Every value, and the floats at and on both sides of the tie between it and the next.
template <class Half>
void check_conversions(HalfFormat format) {
  for (int bits = 0; bits < 65536; ++bits) {
    const auto value = static_cast<float>(std::bit_cast<Half>(static_cast<std::uint16_t>(bits)));
    if (std::isnan(format.decode(bits))) {
      ASSERT_TRUE(std::isnan(value)) << bits;
      ASSERT_TRUE(std::isnan(format.decode(Half(value).bits))) << bits;
      continue;
    }
    ASSERT_EQ(std::bit_cast<int>(value), std::bit_cast<int>(format.decode(bits))) << bits;
    ASSERT_EQ(Half(value).bits, bits);
    if (std::isinf(value)) continue;
    const float above = format.decode(bits + 1);
    const float tie =
        value + (std::isinf(above) ? value - format.decode(bits - 1) : above - value) / 2;
    ASSERT_EQ(Half(tie).bits, bits + bits % 2);
    ASSERT_EQ(format.encode(tie), bits + bits % 2) << "the oracle is wrong";
    ASSERT_EQ(Half(std::nextafter(tie, value)).bits, bits);
    ASSERT_EQ(Half(std::nextafter(tie, above)).bits, bits + 1);
  }
  // Its payload lies wholly in the bits that are dropped.
  EXPECT_TRUE(std::isnan(format.decode(Half(std::bit_cast<float>(0x7f800001)).bits)));
}

TEST(Half, Float16RoundsToNearestEven) { check_conversions<Float16>(float16_format); }
TEST(Half, BFloat16RoundsToNearestEven) { check_conversions<BFloat16>(bfloat16_format); }

TEST(SplitSizes, GivesTheFirstPartsOneMore) {
  EXPECT_EQ(split_sizes(5, 4), (Sizes{2, 1, 1, 1}));
  EXPECT_EQ(split_sizes(2, 3), (Sizes{1, 1, 0}));
  EXPECT_EQ(split_sizes(0, 2), (Sizes{0, 0}));
  EXPECT_EQ(split_sizes(INT64_MAX, 2), (Sizes{1L << 62, (1L << 62) - 1}));
}

TEST(SplitSizes, KeepsBlocksWhole) {
  EXPECT_EQ(split_sizes(10, 2, 4), (Sizes{8, 2}));
  EXPECT_EQ(split_sizes(5, 3, 4), (Sizes{4, 1, 0}));
  EXPECT_EQ(split_sizes(INT64_MAX, 2, 1L << 62), (Sizes{1L << 62, (1L << 62) - 1}));
}

TEST(SplitSizes, ChecksItsArguments) {
  EXPECT_RAISES(ArgumentError, split_sizes(-1, 2), "-1");
  EXPECT_RAISES(ArgumentError, split_sizes(4, 0), "0");
  EXPECT_RAISES(ArgumentError, split_sizes(4, 2, 0), "block");
}

TEST(Shape, HoldsAtMostEightAxes) {
  Shape shape = Sizes(8, 1);
  EXPECT_RAISES(ArgumentError, shape.push_back(1), "8");
  EXPECT_RAISES(ArgumentError, Shape(Sizes(9, 1)), "8");
  EXPECT_EQ(to_string(Shape{8, 5}), "(8, 5)");
}

TEST(View, DescribesItsMemory) {
  const Floats data(40);
  const View x = view(data.data(), {8, 5});
  EXPECT_EQ(x.strides(), (Strides{20, 4}));
  EXPECT_EQ(x.size(), 40);
  EXPECT_EQ(x.nbytes(), 160);
  EXPECT_EQ(to_string(x), "float32[8, 5]");
  EXPECT_TRUE(x.is_contiguous());
  EXPECT_TRUE(x.slice(0, 2, 4).is_contiguous());
  EXPECT_FALSE(x.slice(1, 2, 4).is_contiguous());
  EXPECT_FALSE(x.transpose().is_contiguous());
  EXPECT_EQ(view(data.data(), {}).size(), 1);
  EXPECT_EQ(to_string(Device{Device::Kind::cuda, 1}), "cuda:1");
}

TEST(View, EmptyIsNotAbsent) {
  EXPECT_FALSE(View());
  EXPECT_TRUE(View(Ints()));
}

TEST(View, AnInvalidShapeHasNoByteCount) {
  EXPECT_EQ(View(nullptr, DType::int8, {2, -1}).nbytes(), -1);
  EXPECT_EQ(View(nullptr, DType::int8, {-2, -1}).nbytes(), -1);
  EXPECT_EQ(View(nullptr, DType::int64, {1L << 31, 1L << 31}).nbytes(), -1);
  EXPECT_EQ(View(nullptr, DType::int8, {2, 2}, {1}).nbytes(), -1);
}

TEST(View, SlicesAndTransposes) {
  const Ints data = {0, 1, 2, 3, 4, 5};
  const View x = view(data.data(), {2, 3});
  EXPECT_TRUE(holds(x.slice(-1, 1, 3), {2, 2}, {1, 2, 4, 5}));
  EXPECT_TRUE(holds(x.transpose(), {3, 2}, {0, 3, 1, 4, 2, 5}));
  EXPECT_TRUE(holds(view(&data[5], {3}, {-8}).slice(0, 1, 3), {2}, {3, 1}));
  EXPECT_RAISES(ArgumentError, x.slice(2, 0, 1), "axis 2");
  EXPECT_RAISES(ArgumentError, x.slice(0, 0, 3), "3");
  EXPECT_THROW(static_cast<void>(x.slice(0, 2, 1)), ArgumentError);
  EXPECT_RAISES(ArgumentError, x.transpose(0, -3), "-3");
}

TEST(View, ChecksHowItIsRead) {
  const Ints data = {0, 1, 2, 3};
  const View x = view(data.data(), {2, 2});
  EXPECT_EQ(x.span<int>().data(), data.data());
  EXPECT_RAISES(ArgumentError, x.span<float>(), "int32", "float32");
  EXPECT_RAISES(ArgumentError, x.to_vector<float>(), "int32", "float32");
  EXPECT_THROW(static_cast<void>(x.transpose().span<int>()), ArgumentError);
  EXPECT_THROW(static_cast<void>(x.item<int>()), ArgumentError);
  const View unaligned(reinterpret_cast<const char*>(data.data()) + 1, DType::int32, {2});
  EXPECT_RAISES(ArgumentError, unaligned.span<int>(), "align");
}

TEST(Array, SlicesShareAndKeepTheMemory) {
  Array whole = Array::zeros({2, 3}, DType::int32);
  const Array row = whole.slice(0, 1, 2);
  const Array copied = Array::copy_of(row);
  whole.span<int>()[4] = 7;
  const std::weak_ptr<void> memory = whole.owner();
  whole = {};
  EXPECT_FALSE(memory.expired());
  EXPECT_TRUE(holds(row, {1, 3}, {0, 7, 0}));
  EXPECT_TRUE(holds(copied, {1, 3}, {0, 0, 0}));
}

TEST(Array, RefusesWhatCannotExist) {
  EXPECT_RAISES(ArgumentError, Array::empty({-1}, DType::int8), "-1");
  EXPECT_THROW(static_cast<void>(Array::empty({1L << 40, 1L << 40}, DType::int8)), ArgumentError);
  EXPECT_THROW(static_cast<void>(Array::empty({1L << 60}, DType::int8)), ResourceError);
  run_threads(1, [](Group& group) {
    EXPECT_RAISES(ArgumentError, group.shared_empty({-1}, DType::int8), "-1");
    EXPECT_THROW(static_cast<void>(group.shared_empty({1L << 50}, DType::int8)), ResourceError);
    EXPECT_EQ(group.all_reduce(1), 1);
  });
}

TEST(Copy, HandlesAnyStridesAndOverlap) {
  for (int seed = 0; seed < seed_count(3000); ++seed) {
    Random random(seed);
    const Tensor x = random_scenario(random, 1, Kind::broadcast, 32 << random.below(12)).inputs[0];
    const Placement placement{static_cast<Aliasing>(random.between(1, 3)), false, false, true};
    const Operands operands(nullptr, random, placement, x, x);
    copy(operands.x(), operands.out());
    ASSERT_EQ(operands.faults(Array(operands.out())), "")
        << "seed " << seed << ": " << to_string(operands.x()) << ", " << operands.describe();
  }
}

TEST(Copy, NeedsOneShapeAndDtype) {
  Ints three(3);
  EXPECT_RAISES(ArgumentError, copy(Ints(2), three), "2", "3");
  EXPECT_RAISES(ArgumentError, copy(Floats(3), three), "float32", "int32");
}

TEST(Out, MustNotOverlapItself) {
  run_threads(1, [](Group& group) {
    const Ints data = {1, 2, 3, 4, 5, 6};
    Ints memory(32);
    const auto into = [&](const Strides& strides) {
      return group.all_reduce(view(data.data(), {2, 3}),
                              {.out = view(&memory[8], {2, 3}, strides)});
    };
    for (const Strides& bad : {Strides{0, 4}, {12, 0}, {8, 4}, {4, 4}, {12, 2}, {-8, 4}, {11, 4}}) {
      EXPECT_RAISES(ArgumentError, into(bad), "overlap") << to_string(bad);
    }
    EXPECT_EQ(memory, Ints(32));
    // The last interleaves its rows without a collision.
    for (const Strides& good : {Strides{4, 8}, {-12, 4}, {13, -4}, {12, 8}}) {
      EXPECT_TRUE(holds(into(good), {2, 3}, data)) << to_string(good);
    }
    // The stride of an axis of one element is never used.
    const Array row =
        group.all_reduce(view(data.data(), {1, 2}), {.out = view(memory.data(), {1, 2}, {0, 4})});
    EXPECT_TRUE(holds(row, {1, 2}, {1, 2}));
  });
}

}  // namespace
}  // namespace shardwise::test
