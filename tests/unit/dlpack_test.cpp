#include "support/expect.hpp"
#include "support/values.hpp"

#if !__has_include(<dlpack/dlpack.h>)

TEST(DLPack, All) { GTEST_SKIP() << "needs <dlpack/dlpack.h> (Debian: libdlpack-dev)"; }

#else

#include <shardwise/dlpack.hpp>

namespace shardwise::test {
namespace {

/// Another library's int32[2, 3].
class DLPack : public testing::Test {
 protected:
  template <class Managed>
  Managed managed() {
    Managed result = {};
    result.dl_tensor = tensor;
    result.manager_ctx = &deletions;
    result.deleter = [](Managed* self) { ++*static_cast<int*>(self->manager_ctx); };
    return result;
  }

  Ints data = {0, 1, 2, 3, 4, 5};
  Sizes shape = {2, 3};
  DLTensor tensor = {data.data(), {kDLCPU, 0}, 2, {kDLInt, 32, 1}, shape.data(), nullptr, 0};
  int deletions = 0;
};

TEST_F(DLPack, NullStridesMeanRowMajor) {
  EXPECT_EQ(from_dlpack(tensor).data(), data.data());
  EXPECT_TRUE(holds(from_dlpack(tensor), {2, 3}, data));
}

TEST_F(DLPack, StridesCountElementsAndTheOffsetBytes) {
  Sizes strides = {-1, 2};
  tensor.strides = strides.data();
  tensor.byte_offset = 4;
  EXPECT_TRUE(holds(from_dlpack(tensor), {2, 3}, {1, 3, 5, 0, 2, 4}));
}

TEST_F(DLPack, ScalarsAndEmptyTensorsMayHaveNullPointers) {
  DLTensor scalar = tensor;
  scalar.ndim = 0;
  scalar.shape = nullptr;
  EXPECT_TRUE(holds(from_dlpack(scalar), {}, {0}));
  shape[0] = 0;
  tensor.data = nullptr;
  EXPECT_TRUE(holds(from_dlpack(tensor), {0, 3}, {}));
}

TEST_F(DLPack, TheLastCopyRunsTheDeleterOnce) {
  auto theirs = managed<DLManagedTensor>();
  Array row = from_dlpack(&theirs).slice(0, 1, 2);
  EXPECT_EQ(deletions, 0);
  row = {};
  EXPECT_EQ(deletions, 1);
  theirs.deleter = nullptr;
  EXPECT_TRUE(holds(from_dlpack(&theirs), {2, 3}, data));
}

TEST_F(DLPack, ARefusedTensorStaysTheCallers) {
  const auto import_with = [&](auto change) {
    auto theirs = managed<DLManagedTensor>();
    change(theirs.dl_tensor);
    return from_dlpack(&theirs);
  };
  Sizes huge = {INT64_MAX / 2, 3};
  EXPECT_RAISES(ArgumentError, import_with([](DLTensor& t) { t.dtype.lanes = 4; }), "4 lanes");
  EXPECT_RAISES(ArgumentError, import_with([](DLTensor& t) { t.dtype.bits = 4; }), "4 bits");
  EXPECT_RAISES(ArgumentError, import_with([](DLTensor& t) { t.ndim = 9; }), "9 axes");
  EXPECT_RAISES(ArgumentError, import_with([](DLTensor& t) { t.shape = nullptr; }), "shape");
  EXPECT_RAISES(ArgumentError, import_with([](DLTensor& t) { t.data = nullptr; }), "data");
  EXPECT_RAISES(ArgumentError, import_with([](DLTensor& t) {
                  t.device = {kDLVulkan, 0};
                }),
                "device");
  EXPECT_RAISES(ArgumentError, import_with([&](DLTensor& t) { t.shape = huge.data(); }), "invalid");
  EXPECT_RAISES(ArgumentError, import_with([&](DLTensor& t) { t.strides = huge.data(); }),
                "stride");
  EXPECT_RAISES(ArgumentError, from_dlpack(static_cast<DLManagedTensor*>(nullptr)), "null");
  EXPECT_EQ(deletions, 0);
}

TEST_F(DLPack, AnExportHoldsTheMemoryUntilItsDeleterRuns) {
  Array array = Array::zeros({2, 3}, DType::bfloat16).transpose();
  DLManagedTensor* ours = to_dlpack(array);
  const DLTensor& t = ours->dl_tensor;
  EXPECT_EQ(t.data, array.data());
  const std::weak_ptr<void> memory = array.owner();
  array = {};
  EXPECT_EQ(Sizes(t.shape, t.shape + t.ndim), (Sizes{3, 2}));
  EXPECT_EQ(Sizes(t.strides, t.strides + t.ndim), (Sizes{1, 3}));
  EXPECT_EQ((Ints{t.dtype.code, t.dtype.bits, t.dtype.lanes}), (Ints{kDLBfloat, 16, 1}));
  EXPECT_EQ(t.device.device_type, kDLCPU);
  EXPECT_FALSE(memory.expired());
  ours->deleter(ours);
  EXPECT_TRUE(memory.expired());
}

TEST_F(DLPack, DtypesAndDevicesRoundTrip) {
  std::vector<DType> dtypes = numeric_dtypes();
  dtypes.push_back(DType::opaque(1, "float8_e4m3fn"));
  for (const DType dtype : dtypes) {
    EXPECT_EQ(from_dlpack(to_dlpack(Array::zeros({2}, dtype))).dtype(), dtype);
  }
  const Device gpu{Device::Kind::cuda, 1};
  const Array elsewhere(MutableView(data.data(), DType::int32, {6}, gpu));
  EXPECT_EQ(from_dlpack(to_dlpack(elsewhere)).device(), gpu);
}

TEST_F(DLPack, SaysWhatItCannotCarry) {
  EXPECT_RAISES(ArgumentError, to_dlpack(Array()), "no array");
  EXPECT_RAISES(ArgumentError, to_dlpack(Array::zeros({2}, DType::opaque(24))), "no type");
  EXPECT_RAISES(ArgumentError, to_dlpack(Array(view(data.data(), {3}, {6}))), "whole elements");
  EXPECT_RAISES(ArgumentError, to_dlpack(Array(view(data.data(), {-3}))), "invalid");
}

#if defined(DLPACK_MAJOR_VERSION) && DLPACK_MAJOR_VERSION >= 1

TEST_F(DLPack, VersionedTensorsRoundTrip) {
  DLManagedTensorVersioned* ours = to_dlpack_versioned(Array::copy_of(data));
  EXPECT_EQ(ours->version.major, DLPACK_MAJOR_VERSION);
  EXPECT_EQ(ours->flags, 0U);
  EXPECT_TRUE(holds(from_dlpack(ours), {6}, data));
}

TEST_F(DLPack, AReadOnlyTensorIsOnlyAnInput) {
  auto theirs = managed<DLManagedTensorVersioned>();
  theirs.version = {DLPACK_MAJOR_VERSION, 0};
  theirs.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  EXPECT_RAISES(ArgumentError, from_dlpack(&theirs), "read-only");
  EXPECT_EQ(deletions, 0);
  EXPECT_TRUE(holds(from_dlpack_read_only(&theirs), {2, 3}, data));
  EXPECT_EQ(deletions, 1);
}

TEST_F(DLPack, AnotherMajorVersionIsRefused) {
  auto theirs = managed<DLManagedTensorVersioned>();
  theirs.version = {99, 0};
  EXPECT_RAISES(ArgumentError, from_dlpack(&theirs), "version 99");
  EXPECT_RAISES(ArgumentError, from_dlpack_read_only(&theirs), "version 99");
}

#else

TEST_F(DLPack, VersionedTensors) { GTEST_SKIP() << "needs DLPack 1.x; this header is older"; }

#endif

}  // namespace
}  // namespace shardwise::test

#endif
