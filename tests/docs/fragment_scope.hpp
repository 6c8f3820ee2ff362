// The names that the manual's C++ fragments use without declaring them, on 6 ranks.
#pragma once

#include <iostream>
#include <shardwise/shardwise.hpp>
#include <vector>

namespace sw = shardwise;

/// Each fragment becomes the body of a method of a class that derives from this one.
struct FragmentScope {
  struct Atom {
    std::int64_t id = 0;
    double position = 0;
  };

  static void update_points_that_need_no_ghost(const sw::Array& /*u*/, const sw::Array& /*next*/) {}
  static void update_the_rim(const sw::Array& /*u*/, const sw::Array& /*next*/) {}

  sw::Group group = sw::world();
  double residual = 0.5;
  std::int64_t count = 3;
  std::vector<float> gradient = std::vector<float>(4);
  sw::Array rows = sw::Array::zeros({2, 12}, sw::DType::float32);

  // Each rank sends its two rows to the next, and so gets two.
  std::vector<int> owners = std::vector<int>(2, (group.rank() + 1) % group.size());
  std::vector<Atom> atoms = std::vector<Atom>(2);
  std::vector<double> x = {1, 2}, v = x, forces = x, buffer = x;

  sw::Mesh mesh = sw::Mesh(group, {{"x", 2}, {"y", 3}});
  sw::ShardedArray a = sw::shard(sw::Array::zeros({8, 6}, sw::DType::float64), mesh, {"x", "y"});
  sw::Halo halo = a.halo();
  sw::Array u = halo.empty(), next = halo.empty();
};
