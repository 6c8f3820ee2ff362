// A user's first program. It prints what each call gave, for test_install.py to check.
#include <algorithm>
#include <cstdio>
#include <numeric>
#include <shardwise/shardwise.hpp>

namespace sw = shardwise;

int main() {
  sw::Group group = sw::world();
  double total = group.all_reduce(2.5);
  std::vector<float> v(1000);
  std::iota(v.begin(), v.end(), static_cast<float>(group.rank()));
  group.all_reduce(v, {.op = sw::Op::max, .out = v});
  sw::Array whole = group.all_gather(sw::view(v.data(), {10, 100}), {.axis = 1});
  sw::Array fast = group.shared_empty({1000}, sw::DType::float32);
  std::span<float> values = fast.span<float>();

  std::copy(v.begin(), v.end(), values.begin());
  group.all_reduce(fast, {.out = fast});
  std::printf("rank %d of %d: total %g, max %g, whole %s ending in %g, shared sum %g\n",
              group.rank(), group.size(), total, v.front(), sw::to_string(whole.shape()).c_str(),
              whole.span<float>().back(), values.back());
}
