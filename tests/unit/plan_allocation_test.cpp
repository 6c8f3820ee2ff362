// A warm plan with an `out` allocates nothing. This file replaces the program's operator new.
#include <cstdlib>
#include <functional>
#include <new>

#include "support/expect.hpp"

namespace {
thread_local std::int64_t allocations = 0;
}

void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(std::max<std::size_t>(bytes, 1))) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

namespace shardwise::test {
namespace {

std::int64_t when_warm(const std::function<void()>& body) {
  for (int round = 0; round < 3; ++round) body();
  const std::int64_t before = allocations;
  for (int round = 0; round < 3; ++round) body();
  return allocations - before;
}

void at_each_size(void (*body)(const Group&, int length)) {
  for (const int ranks : {1, 4}) {
    run_threads(ranks, [&](const Group& group) {
      for (const int length : {4, 20'000}) {
        SCOPED_TRACE(std::to_string(ranks) + " ranks, rows of " + std::to_string(length));
        body(group, length);
      }
    });
  }
}

TEST(PlanAllocation, NoneInRoutes) {
  at_each_size([](const Group& group, int length) {
    const Route route = group.route_indices(3, {static_cast<std::size_t>(group.size()), {2, 0, 2}});
    const Array x = Array::zeros({3, length}, DType::float32);
    const Array y = Array::zeros({route.rows_received(), length}, DType::float32);
    const std::array<View, 2> fields{x, x};
    const ApplyManyOptions many{.out = {y, Array::copy_of(y)}};
    EXPECT_GT(when_warm([&] { route(x); }), 0);
    EXPECT_EQ(when_warm([&] { route(x, {.out = y}); }), 0);
    EXPECT_EQ(when_warm([&] { route.reverse(y, {.out = x}); }), 0);
    // Only the vector that it returns.
    EXPECT_EQ(when_warm([&] { route.apply(fields, many); }), 3);
  });
}

TEST(PlanAllocation, NoneInReshards) {
  at_each_size([](const Group& group, int length) {
    const Mesh mesh(group, {{"x", group.size()}});
    const Array part = Array::zeros({4, length}, DType::float32);
    for (const ShardedArray& array :
         {from_local(part, mesh, {"x"}), from_local(part, mesh, {}, {.partial = "x"})}) {
      const ReshardPlan plan = array.plan({{}, "x"});
      const Array out = Array::empty(plan.local_shape(), DType::float32);
      EXPECT_EQ(when_warm([&] { plan(array, {.out = out}); }), 0) << to_string(array);
    }
  });
}

TEST(PlanAllocation, NoneInHalos) {
  at_each_size([](const Group& group, int length) {
    const Mesh mesh(group, {{"x", group.size()}});
    const Halo halo =
        from_local(Array::zeros({4, length}, DType::float32), mesh, {"x"}).halo({.periodic = true});
    const Array padded = halo.empty();
    EXPECT_EQ(when_warm([&] { halo.exchange(padded); }), 0);
    EXPECT_EQ(when_warm([&] { halo.accumulate(padded); }), 0);
  });
}

}  // namespace
}  // namespace shardwise::test
