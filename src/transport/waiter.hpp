// The one wait loop: spin, yield, sleep. It owns the deadline, lost ranks and Ctrl-C.
#pragma once

#include <chrono>
#include <functional>
#include <vector>

#include "transport/transport.hpp"

namespace shardwise::transport {

enum class Progress : std::uint8_t { none, some, done };

constexpr Progress progress(bool done, bool moved) {
  if (done) return Progress::done;
  return moved ? Progress::some : Progress::none;
}

using RankVisitor = std::function<void(int)>;

/// The longest sleep: how soon a dead rank or Ctrl-C is noticed.
inline constexpr std::chrono::milliseconds nap{20};

/// Work that needs other ranks.
class Awaited {
 public:
  /// Does a bounded amount of what can be done now.
  virtual Progress poll() = 0;
  /// Names the ranks that it waits for, in any order, and maybe more than once.
  virtual void each_absent(const RankVisitor& visit) = 0;
  /// Shorter for work whose progress wakes no one.
  [[nodiscard]] virtual std::chrono::microseconds longest_sleep() const { return nap; }

 protected:
  ~Awaited() = default;
};

/// Ascending, and each once.
std::vector<int> absent_ranks(Awaited& work);

/// Thrown to end a call whose group has a cause already, or is being closed.
struct Abandoned {};

/// Installs what waits call between sleeps; it throws to interrupt them. For language bindings.
void set_interrupt_check(void (*check)());
void check_interrupt();

/// Marks this thread as one of the library's own: it isn't interrupted, and it doesn't spin, since
/// it shares a core with the program's work.
void work_in_background();
bool is_in_background();

/// The time that a wait has gone without progress.
class Deadline {
 public:
  explicit Deadline(double timeout) : timeout_(timeout) {}

  [[nodiscard]] double elapsed() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }
  [[nodiscard]] bool passed() const { return elapsed() >= timeout_; }
  /// True once, when the wait has become long enough to tell the user about.
  bool warning_due();

  /// These print a warning and throw TimeoutError. `doings` says what the absent ranks are doing.
  void warn(std::string_view call, int rank, const std::vector<int>& absent,
            std::string_view doings = {}) const;
  [[noreturn]] void expire(std::string_view call, const std::vector<int>& absent,
                           std::string_view doings = {}) const;

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  double timeout_;
  bool warned_ = false;
};

class Waiter {
 public:
  Waiter(Transport& transport, Lane lane, const char* call) noexcept
      : transport_(transport), lane_(lane), call_(call) {}

  /// Polls until done. Throws PeerLostError, TimeoutError, Abandoned or an interrupt; the caller
  /// must then abort the transport.
  template <class Work>
  void wait(Work& work) {
    for (Progress last = work.poll(); last != Progress::done;) {
      last = last == Progress::some ? work.poll() : await_progress(work);
    }
    transport_.flush(lane_);
  }

 private:
  [[noreturn]] void lose(int rank) const;

  [[nodiscard]] std::string doings(const std::vector<int>& absent) const;
  void check_deadline(Deadline& deadline, Awaited& work) const;
  Progress await_progress(Awaited& work);
  Progress idle(Awaited& work);
  Progress sleep_until_progress(Awaited& work);

  Transport& transport_;
  Lane lane_;
  const char* call_;
};

}  // namespace shardwise::transport
