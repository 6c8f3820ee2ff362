// The process of one rank.
#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <array>
#include <csignal>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "failure.hpp"
#include "pinning.hpp"

namespace shardwise::cli {

/// All that a rank starts with, beyond what it inherits.
struct RankSetup {
  std::vector<std::string> command;
  std::vector<std::pair<std::string, std::string>> variables;
  std::array<int, 3> streams = {0, 1, 2};  ///< What becomes its input, output and error.
  Cpus cpus;                               ///< Empty: not pinned.
  sigset_t signal_mask{};
  rlimit descriptor_limit{};
};

/// The program is missing or cannot be executed.
class ExecError : public std::system_error {
 public:
  using std::system_error::system_error;
};

/// A child that leads its own process group. So a signal to the launcher's group, such as Ctrl-C,
/// reaches it only by being forwarded, and a forwarded one reaches the processes that it started.
/// It is reaped only on destruction: until then, no other process can get its id.
class RankProcess {
 public:
  /// Returns once the program has been executed. Throws ExecError or std::system_error.
  explicit RankProcess(const RankSetup& setup);
  RankProcess(const RankProcess&) = delete;
  RankProcess& operator=(const RankProcess&) = delete;
  /// Kills the group, unless the process was seen to end.
  ~RankProcess();

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] bool has_ended() const { return ended_; }

  /// How it ended, the first time that it is found to have.
  std::optional<Ending> poll_ending();
  /// Whether it is ending or has ended. The kernel may take seconds to free a large process.
  [[nodiscard]] bool is_dying() const;
  /// Signals its whole group.
  void send(int signal) const noexcept;

 private:
  void finish() const noexcept;

  pid_t pid_ = -1;
  bool ended_ = false;
};

}  // namespace shardwise::cli
