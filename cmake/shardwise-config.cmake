# Read by find_package(shardwise). Defines the target shardwise::shardwise.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/shardwise-targets.cmake)

# COMPONENTS mpi also defines shardwise::mpi, for programs that include shardwise/mpi.hpp.
foreach(component IN LISTS shardwise_FIND_COMPONENTS)
  if(component STREQUAL "mpi" AND EXISTS ${CMAKE_CURRENT_LIST_DIR}/shardwise-mpi-targets.cmake)
    find_dependency(MPI COMPONENTS CXX)
    include(${CMAKE_CURRENT_LIST_DIR}/shardwise-mpi-targets.cmake)
    set(shardwise_mpi_FOUND TRUE)
  elseif(shardwise_FIND_REQUIRED_${component})
    set(shardwise_FOUND FALSE)
    set(shardwise_NOT_FOUND_MESSAGE "This Shardwise was built without the part '${component}'.")
  endif()
endforeach()
