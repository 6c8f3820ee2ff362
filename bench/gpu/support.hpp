// What the GPU benchmarks share.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdio>
#include <shardwise/cuda.hpp>
#include <shardwise/shardwise.hpp>
#include <stdexcept>
#include <string>
#include <vector>

namespace bench {

namespace sw = shardwise;

inline constexpr std::int64_t mib = 1 << 20;

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

/// It lasts as long as the process. This also makes the GPU current.
inline cudaStream_t make_stream(int gpu) {
  cudaStream_t stream = nullptr;
  check(cudaSetDevice(gpu));
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

/// Calls `measure` with the sizes in bytes, from arguments in MiB. Returns the exit status.
inline int run(int argc, char** argv, std::vector<std::int64_t> sizes,
               void (*measure)(const std::vector<std::int64_t>&)) try {
  if (argc > 1) sizes.clear();
  for (int i = 1; i < argc; ++i) {
    sizes.push_back(std::atoi(argv[i]) * mib);
    if (sizes.back() <= 0) throw std::runtime_error("the arguments are sizes in MiB");
  }
  const int count = sw::cuda::device_count();
  if (count == 0) throw std::runtime_error("there is no GPU");
  cudaDeviceProp properties = {};
  check(cudaGetDeviceProperties(&properties, 0));
  std::printf("%d x %s\n", count, properties.name);
  measure(sizes);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s: %s\n", argv[0], error.what());
  return 1;
}

}  // namespace bench
