#include "guard.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <vector>

namespace shardwise::cli {
namespace {

[[noreturn]] void stand_guard(int lifeline) noexcept {
  // In a group of its own, a signal to the launcher's whole group does not take it along.
  if (setpgid(0, 0) == -1 || prctl(PR_SET_NAME, "shardwise-guard") == -1) _exit(1);
  std::vector<pid_t> groups;
  pid_t group = 0;
  while (uninterrupted([&] { return read(lifeline, &group, sizeof group); }) == sizeof group) {
    groups.push_back(group);
  }
  for (const pid_t doomed : groups) kill(-doomed, SIGKILL);  // Fails if it is gone already.
  _exit(0);
}

}  // namespace

Guard::Guard() : pid_(checked(fork(), "cannot start a process")) {
  if (pid_ != 0) return;
  lifeline_.writer = Descriptor();
  stand_guard(lifeline_.reader.get());
}

// Neither call can fail on an unreaped child.
Guard::~Guard() {
  kill(pid_, SIGKILL);
  uninterrupted([&] { return waitpid(pid_, nullptr, 0); });
}

void Guard::watch(pid_t group) const {
  checked(uninterrupted([&] { return write(lifeline_.writer.get(), &group, sizeof group); }),
          "cannot reach the guard process");
}

}  // namespace shardwise::cli
