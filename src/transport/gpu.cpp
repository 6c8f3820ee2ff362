#include "transport/gpu.hpp"

#include <filesystem>

#include "core/parts.hpp"
#include "core/settings.hpp"
#include "core/text.hpp"
#include "shardwise/version.hpp"

namespace shardwise::transport {
namespace {

constexpr const char* plugin_symbol = "shardwise_cuda_plugin";

const void* find_plugin() {
  if (const void* linked = linked_symbol(plugin_symbol)) return linked;
  if (const auto chosen = settings::text("SHARDWISE_CUDA_PART")) {
    return load_part(std::string(*chosen), plugin_symbol);
  }
  const std::string path = beside_library("libshardwise_cuda.so");
  if (std::error_code ignored; !std::filesystem::exists(path, ignored)) {
    throw ResourceError(
        cat("Shardwise was built without CUDA (there is no ", path,
            "); put nvcc on PATH, and build or `pip install` it from source again"));
  }
  return load_part(path, plugin_symbol);
}

const CudaPlugin& load_cuda_part() {
  const auto& plugin = *static_cast<const CudaPlugin*>(find_plugin());
  if (plugin.version != version()) {
    throw ResourceError(
        cat("the CUDA part is from Shardwise ", plugin.version, ", but this is ", version()));
  }
  return plugin;
}

}  // namespace

const CudaPlugin& cuda_part() {
  static const CudaPlugin& plugin = load_cuda_part();
  return plugin;
}

std::unique_ptr<kernels::Queue> queue_for(const View& view, const char* name, Stream stream) {
  try {
    auto queue = cuda_part().open(view.device(), stream);
    queue->require_own(view, name);
    return queue;
  } catch (const ResourceError& error) {
    reject(name, " is on ", view.device(), ", but ", error.what());
  }
}

}  // namespace shardwise::transport
