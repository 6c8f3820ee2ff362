// Reads the arguments that describe meshes, layouts and halos.
#pragma once

#include "values.hpp"

namespace shardwise::python {

/// A mapping from names to sizes.
std::vector<MeshAxis> read_mesh_axes(Arg shape);
/// None, a name, or a sequence of names.
MeshAxes read_axis_names(Arg names, const char* name);
/// A sequence of those; None, or a name by itself, stands for a spec of one entry at most.
Spec read_spec(Arg spec);
/// For each axis, None or its parts' extents. A flat list is for the spec's only split axis.
PartSizes read_part_sizes(Arg sizes, const Spec& spec);
/// None, a number, or one for each axis.
std::vector<std::int64_t> read_block(Arg block);
HaloOptions read_halo_options(Arg width, Arg periodic, Arg corners);

}  // namespace shardwise::python
