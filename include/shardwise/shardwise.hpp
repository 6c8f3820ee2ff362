// All of Shardwise, less the opt-in headers that need another library's types.
#pragma once

#include "shardwise/array.hpp"
#include "shardwise/dtype.hpp"
#include "shardwise/error.hpp"
#include "shardwise/group.hpp"
#include "shardwise/halo.hpp"
#include "shardwise/launch.hpp"
#include "shardwise/mesh.hpp"
#include "shardwise/op.hpp"
#include "shardwise/options.hpp"
#include "shardwise/route.hpp"
#include "shardwise/shape.hpp"
#include "shardwise/sharded.hpp"
#include "shardwise/team.hpp"
#include "shardwise/version.hpp"
#include "shardwise/view.hpp"
#include "shardwise/work.hpp"
