file(GLOB sources CONFIGURE_DEPENDS
     core/*.cpp memory/*.cpp layout/*.cpp kernels/*.cpp transport/*.cpp transport/shm/*.cpp transport/net/*.cpp
     collectives/*.cpp sharded/*.cpp runtime/*.cpp)

set(kernel_sources kernels/cpu/baseline.cpp kernels/cpu/complex_product.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND kernel_sources kernels/cpu/avx2.cpp)
endif()

# Shared, since a process must have one shared heap however many of its parts use Shardwise.
add_library(shardwise SHARED ${sources} ${kernel_sources})
add_library(shardwise::shardwise ALIAS shardwise)
set_target_properties(shardwise PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  VISIBILITY_INLINES_HIDDEN ON)

find_package(Threads REQUIRED)
target_link_libraries(shardwise PUBLIC Threads::Threads PRIVATE ${CMAKE_DL_LIBS})
target_compile_features(shardwise PUBLIC cxx_std_20)
target_include_directories(shardwise
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>
  PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
set_source_files_properties(core/version.cpp PROPERTIES
  COMPILE_DEFINITIONS SHARDWISE_VERSION="${PROJECT_VERSION}")

# Parsing the standard headers is most of the build, so the sources are compiled in batches. That
# also lets small functions of the hot path inline across files. Each ISA's file stays by itself.
set_target_properties(shardwise PROPERTIES UNITY_BUILD ${SHARDWISE_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS sources)
  get_filename_component(folder ${source} DIRECTORY)
  get_filename_component(folder ${folder} NAME)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder})
endforeach()

# A fused multiply-add would change the bits. The other two flags keep calls inside the library direct.
target_compile_options(shardwise PRIVATE -ffp-contract=off -fno-semantic-interposition)
target_link_options(shardwise PRIVATE LINKER:-Bsymbolic-functions)

# Views are a few hundred bytes, which g++ would clear and copy with slow `rep` instructions.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_options(shardwise PRIVATE -mstringop-strategy=libcall)
endif()

# The loops are 3x slower at -O2, and comparisons vectorise only if they cannot trap. A sanitizer's
# checks keep them scalar anyway.
set_property(SOURCE ${kernel_sources} APPEND PROPERTY COMPILE_OPTIONS
             $<$<NOT:$<CONFIG:Sanitize>>:-O3> -fno-trapping-math)
set_property(SOURCE kernels/cpu/avx2.cpp APPEND PROPERTY COMPILE_OPTIONS -mavx2 -mf16c -mprfchw)
# g++ fuses a vectorised complex product even with -ffp-contract=off.
set_property(SOURCE kernels/cpu/complex_product.cpp APPEND PROPERTY COMPILE_OPTIONS
             -fno-tree-vectorize -fno-tree-slp-vectorize)

if(SHARDWISE_BUILD_MPI)
  add_subdirectory(transport/mpi)
endif()
add_subdirectory(transport/cuda)
