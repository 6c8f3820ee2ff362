# Enables CUDA if a toolkit that can build the CUDA part is found.
include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)  # The last also as PTX, for later GPUs.
  endif()
  enable_language(CUDA)
  find_package(CUDAToolkit 12.8 QUIET)
endif()
# CMake knows C++20 for nvcc from 3.25.2 on.
if(CUDAToolkit_FOUND AND NOT CMAKE_CUDA20_STANDARD_COMPILE_OPTION)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
if(NOT CUDAToolkit_FOUND)
  message(STATUS "No nvcc of CUDA 12.8 or later was found, so arrays can't be on GPUs")
endif()
