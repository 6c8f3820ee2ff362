# Read by find_package(shardwise). Defines the target shardwise::shardwise.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/shardwise-targets.cmake)

# COMPONENTS mpi and cuda also define shardwise::mpi and shardwise::cuda, for programs that include
# shardwise/mpi.hpp or shardwise/cuda.hpp.
foreach(component IN LISTS shardwise_FIND_COMPONENTS)
  if(EXISTS ${CMAKE_CURRENT_LIST_DIR}/shardwise-${component}-targets.cmake)
    if(component STREQUAL "mpi")
      find_dependency(MPI COMPONENTS CXX)
    endif()
    include(${CMAKE_CURRENT_LIST_DIR}/shardwise-${component}-targets.cmake)
    set(shardwise_${component}_FOUND TRUE)
  elseif(shardwise_FIND_REQUIRED_${component})
    set(shardwise_FOUND FALSE)
    set(shardwise_NOT_FOUND_MESSAGE "This Shardwise was built without the part '${component}'.")
  endif()
endforeach()
