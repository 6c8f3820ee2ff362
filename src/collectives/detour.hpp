// Messages of GPU arrays, which pass through host memory.
#pragma once

#include "collectives/messenger.hpp"
#include "core/checks.hpp"

namespace shardwise::detail {

class Detour {
 public:
  static bool is_needed(const Errand& errand) {
    return (errand.x != nullptr && is_gpu(errand.x->device())) ||
           (errand.options != nullptr && is_gpu(errand.options->out.device()));
  }

  /// The errand is checked. Waits for its stream, if it sends from a GPU.
  explicit Detour(const Errand& given);
  Detour(const Detour&) = delete;
  Detour& operator=(const Detour&) = delete;

  /// The same errand in host memory, which this holds.
  Errand errand;

  /// What the caller gets for what that errand received: its `out`, or an array beside its `x`.
  [[nodiscard]] Array arrive(const Array& received) const;

 private:
  Input x_;
  RecvOptions options_;
  Output out_;
  Device device_;
};

}  // namespace shardwise::detail
