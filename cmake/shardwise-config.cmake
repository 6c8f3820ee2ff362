# Read by find_package(shardwise). Defines the target shardwise::shardwise.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/shardwise-targets.cmake)
