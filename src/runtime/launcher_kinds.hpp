// What each launcher puts in its ranks' environment.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "runtime/launcher.hpp"
#include "runtime/launcher_ancestors.hpp"

namespace shardwise::runtime {

struct LauncherKind {
  /// Whether the environment holds this launcher's variables, well formed or not.
  bool (*is_present)(const Environment&) = nullptr;
  /// Throws ArgumentError if they are malformed.
  Launch (*read)(const Environment&) = nullptr;
  /// The variables that tell one rank of one job from another. Unused entries are empty.
  std::array<std::string_view, 4> marks = {};
  /// The name of the process that starts the ranks, where the marks cannot be relied on.
  std::string_view starter = {};
  /// Whether the starter passes on the environment of a process that is not among its ancestors.
  bool starter_is_daemon = false;

  /// Whether `ancestor` gave its child this launcher's variables, as they are in `environment`.
  [[nodiscard]] bool was_set_by(const Ancestor& ancestor, const Environment& environment) const;
};

/// All of them, in the order in which they are usually nested, innermost first.
std::span<const LauncherKind> launcher_kinds();

}  // namespace shardwise::runtime
