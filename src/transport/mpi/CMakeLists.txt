# The MPI part. It is linked apart, so that the core needs no MPI and loads one only on demand.
function(shardwise_add_mpi_part name)
  set(here ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  add_library(${name} SHARED ${here}/link.cpp ${here}/session.cpp ${here}/../../runtime/mpi/from_mpi.cpp)
  target_include_directories(${name} PRIVATE ${here}/../..)
  target_compile_definitions(${name} PUBLIC OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX
                             PRIVATE SHARDWISE_VERSION="${PROJECT_VERSION}")
  target_link_libraries(${name} PUBLIC shardwise::shardwise ${ARGN})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ${SHARDWISE_UNITY_BUILD}
                        INSTALL_RPATH "$ORIGIN" INSTALL_RPATH_USE_LINK_PATH ON)
endfunction()

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI 3.0 QUIET COMPONENTS CXX)
if(MPI_CXX_FOUND)
  message(STATUS "Building the MPI transport with ${MPI_CXX_COMPILER}")
  shardwise_add_mpi_part(shardwise_mpi MPI::MPI_CXX)
  add_library(shardwise::mpi ALIAS shardwise_mpi)
  set_target_properties(shardwise_mpi PROPERTIES EXPORT_NAME mpi)
else()
  message(STATUS "No MPI was found, so groups can't span hosts")
endif()
