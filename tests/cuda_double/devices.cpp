// The double's GPUs, each thread's current one, and errors.
#include <cstdio>
#include <cstdlib>
#include <set>
#include <string_view>
#include <utility>

#include "machine.hpp"

namespace cuda_double {
namespace {

thread_local cudaError_t last_error = cudaSuccess;
thread_local std::intptr_t context = 0;  // One more than the current GPU, or 0 for none.

int gpu_count() { return setting("CUDA_DOUBLE_GPUS", 8); }
bool exists(int gpu) { return gpu >= 0 && gpu < gpu_count(); }

std::set<std::pair<int, int>>& enabled_access() {
  static auto& pairs = *new std::set<std::pair<int, int>>;
  return pairs;
}

int get_context(void** current) {
  *current = reinterpret_cast<void*>(context);
  return 0;
}

int set_context(void* current) {
  context = reinterpret_cast<std::intptr_t>(current);
  return 0;
}

}  // namespace

Lock lock() {
  static auto& mutex = *new std::recursive_mutex;
  return Lock(mutex);
}

void violation(const std::string& rule) {
  std::fprintf(stderr, "CUDA double: %s\n", rule.c_str());
  std::abort();
}

cudaError_t fail(cudaError_t status) { return last_error = status; }

int setting(const char* name, int otherwise) {
  const char* const value = std::getenv(name);
  return value != nullptr ? std::atoi(value) : otherwise;
}

int current_gpu() { return context > 0 ? static_cast<int>(context - 1) : 0; }

bool has_enabled_access(int gpu, int peer) { return enabled_access().contains({gpu, peer}); }

}  // namespace cuda_double

namespace fake = cuda_double;

const char* cudaGetErrorString(cudaError_t status) {
  if (status == cudaErrorMemoryAllocation) return "out of memory";
  if (status == cudaErrorInvalidResourceHandle) return "invalid resource handle";
  if (status == cudaErrorInvalidDevice) return "invalid device ordinal";
  return status == cudaSuccess ? "no error" : "invalid argument";
}

cudaError_t cudaGetLastError() { return std::exchange(fake::last_error, cudaSuccess); }

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/) {
  const std::string_view wanted = name;
  *function = nullptr;
  if (wanted == "cuCtxGetCurrent") *function = reinterpret_cast<void*>(fake::get_context);
  if (wanted == "cuCtxSetCurrent") *function = reinterpret_cast<void*>(fake::set_context);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = fake::gpu_count();
  return *count > 0 ? cudaSuccess : fake::fail(cudaErrorInsufficientDriver);
}

cudaError_t cudaGetDevice(int* gpu) {
  *gpu = fake::current_gpu();
  return fake::exists(*gpu) ? cudaSuccess : fake::fail(cudaErrorInsufficientDriver);
}

cudaError_t cudaSetDevice(int gpu) {
  if (!fake::exists(gpu)) return fake::fail(cudaErrorInvalidDevice);
  fake::context = gpu + 1;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int gpu) {
  if (!fake::exists(gpu)) return fake::fail(cudaErrorInvalidDevice);
  *properties = {"the test double, whose times mean nothing", {{static_cast<char>(gpu)}}};
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* possible, int gpu, int peer) {
  if (!fake::exists(gpu) || !fake::exists(peer)) return fake::fail(cudaErrorInvalidDevice);
  *possible = gpu != peer ? fake::setting("CUDA_DOUBLE_PEER_ACCESS", 1) : 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned /*flags*/) {
  const fake::Lock held = fake::lock();
  int possible = 0;
  cudaDeviceCanAccessPeer(&possible, fake::current_gpu(), peer);
  if (possible == 0) return fake::fail(cudaErrorInvalidDevice);
  const bool is_new = fake::enabled_access().emplace(fake::current_gpu(), peer).second;
  return is_new ? cudaSuccess : fake::fail(cudaErrorPeerAccessAlreadyEnabled);
}
