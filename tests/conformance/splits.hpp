// The oracle's layouts: which elements a rank holds, straight from the definitions.
#pragma once

#include <shardwise/sharded.hpp>
#include <string>
#include <vector>

#include "support/random.hpp"
#include "support/tensor.hpp"

namespace shardwise::test {

using MeshShape = std::vector<MeshAxis>;

/// The row-major indices, in an array of shape `whole`, of a block's elements.
inline Sizes block_indices(const Shape& whole, const Dims& corner, const Shape& shape) {
  Sizes indices{0};
  for (int axis = 0; axis < whole.size(); ++axis) {
    Sizes longer;
    for (const std::int64_t outer : indices) {
      for (int i = 0; i < shape[axis]; ++i)
        longer.push_back(outer * whole[axis] + corner[axis] + i);
    }
    indices = std::move(longer);
  }
  return indices;
}

struct Part {
  Dims offset;
  Shape shape;
};

struct Split {
  MeshShape mesh;
  Shape shape;
  Spec spec;  ///< With an entry for every axis, as have the next two unless they are empty.
  PartSizes sizes = {};
  Sizes block = {};

  [[nodiscard]] int size_of(const std::string& name) const {
    return std::ranges::find(mesh, name, &MeshAxis::name)->size;
  }
  [[nodiscard]] int coord(int rank, const std::string& name) const {
    auto axis = mesh.rbegin();
    for (; axis->name != name; ++axis) rank /= axis->size;
    return rank % axis->size;
  }
  /// The mesh axes that the spec doesn't name.
  [[nodiscard]] MeshAxes unused() const {
    MeshAxes names;
    for (const MeshAxis& axis : mesh) names.push_back(axis.name);
    for (const MeshAxes& over : spec) {
      for (const std::string& name : over) std::erase(names, name);
    }
    return names;
  }
  /// A rank's row-major place along some mesh axes.
  [[nodiscard]] int place(int rank, const MeshAxes& names) const {
    int place = 0;
    for (const std::string& name : names) place = place * size_of(name) + coord(rank, name);
    return place;
  }

  /// The extents of all parts of an axis.
  [[nodiscard]] Sizes extents(int axis) const {
    if (!sizes.empty() && !sizes[axis].empty()) return sizes[axis];
    const std::int64_t unit = block.empty() ? 1 : block[axis];
    Sizes parts{shape[axis]};
    for (const std::string& name : spec[axis]) {
      Sizes finer;
      for (std::int64_t left : parts) {
        for (int takers = size_of(name); takers > 0; --takers) {
          const std::int64_t blocks = (left + unit - 1) / unit;
          finer.push_back(std::min(left, (blocks + takers - 1) / takers * unit));
          left -= finer.back();
        }
      }
      parts = std::move(finer);
    }
    return parts;
  }
  [[nodiscard]] Part part(int rank) const {
    Part part{shape, shape};
    for (int axis = 0; axis < shape.size(); ++axis) {
      const Sizes all = extents(axis);
      const int index = place(rank, spec[axis]);
      part.offset[axis] = 0;
      for (int i = 0; i < index; ++i) part.offset[axis] += all[i];
      part.shape[axis] = all[index];
    }
    return part;
  }
  /// The global indices of a rank's elements, in ascending order.
  [[nodiscard]] Sizes indices(int rank) const {
    const Part mine = part(rank);
    return block_indices(shape, mine.offset, mine.shape);
  }

  [[nodiscard]] std::string describe() const {
    std::string text = to_string(shape) + " on";
    for (const MeshAxis& axis : mesh) text += " " + axis.name + "=" + std::to_string(axis.size);
    for (int axis = 0; axis < shape.size(); ++axis) {
      text += " [";
      for (const std::string& name : spec[axis]) text += name;
      text += ":";
      for (const std::int64_t extent : extents(axis)) text += " " + std::to_string(extent);
      text += "]";
    }
    return text;
  }
};

/// Each mesh axis goes nowhere, or to any place among those of any axis.
inline std::vector<Spec> all_specs(const MeshShape& mesh, int ndim) {
  std::vector<Spec> specs{Spec(ndim)};
  for (const MeshAxis& next : mesh) {
    for (const Spec& spec : std::vector(specs)) {
      for (int axis = 0; axis < ndim; ++axis) {
        for (int at = 0; at <= std::ssize(spec[axis]); ++at) {
          MeshAxes& over = specs.emplace_back(spec)[axis];
          over.insert(over.begin() + at, next.name);
        }
      }
    }
  }
  return specs;
}

/// One to three mesh axes, some of which may have size 1.
inline MeshShape random_mesh(Random& random, int ranks) {
  MeshShape mesh{{"x"}, {"y"}, {"z"}};
  mesh.resize(1 + random.below(3));
  for (int factor = 2; ranks > 1; ++factor) {
    for (; ranks % factor == 0; ranks /= factor)
      mesh[random.below(std::ssize(mesh))].size *= factor;
  }
  return mesh;
}

/// With default, block-aligned or chosen boundaries. The last often leave parts empty.
inline Split random_split(Random& random, const MeshShape& mesh, const Shape& shape,
                          const Spec& spec) {
  Split split{mesh, shape, spec};
  if (random.one_in(3)) {
    for (int axis = 0; axis < shape.size(); ++axis) split.block.push_back(random.between(1, 3));
  } else if (random.one_in(2)) {
    PartSizes sizes(shape.size());
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (spec[axis].empty() || random.one_in(4)) continue;
      Sizes cuts = split.extents(axis);
      for (std::int64_t& cut : cuts) cut = random.between(0, shape[axis]);
      cuts.back() = shape[axis];
      std::ranges::sort(cuts);
      for (std::size_t i = cuts.size() - 1; i > 0; --i) cuts[i] -= cuts[i - 1];
      sizes[axis] = cuts;
    }
    split.sizes = sizes;
  }
  return split;
}

inline Split random_split(Random& random, const MeshShape& mesh, const Shape& shape) {
  return random_split(random, mesh, shape, random.pick(all_specs(mesh, shape.size())));
}

/// One to three axes, now and then with no elements.
inline Shape random_shape(Random& random, int longest) {
  Shape shape;
  for (int left = 1 + random.below(3); left > 0; --left) {
    shape.push_back(random.one_in(25) ? 0 : random.between(1, longest));
  }
  return shape;
}

}  // namespace shardwise::test
