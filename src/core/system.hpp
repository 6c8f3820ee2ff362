// Owners for the operating system's resources, and facts about this process.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>
#include <thread>
#include <utility>

namespace shardwise {

/// Throws ResourceError: "cannot `what`", then errno's meaning and the limit to raise, if any.
[[noreturn]] void fail_system(std::string_view what);

class Descriptor {
 public:
  explicit Descriptor(int fd = -1) noexcept : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  [[nodiscard]] int get() const noexcept { return fd_; }
  explicit operator bool() const noexcept { return fd_ >= 0; }

 private:
  int fd_;
};

class Mapping {
 public:
  Mapping() = default;
  Mapping(Mapping&& other) noexcept { *this = std::move(other); }
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Mapping();

  /// Private zeros.
  static Mapping anonymous(std::int64_t bytes);
  /// Likewise, for memory of which little will be touched.
  static Mapping sparse(std::int64_t bytes);
  /// Part of a file, shared.
  static Mapping of_file(int fd, std::int64_t offset, std::int64_t bytes);

  [[nodiscard]] std::byte* data() const noexcept { return data_; }
  [[nodiscard]] std::int64_t size() const noexcept { return size_; }

 private:
  Mapping(std::int64_t bytes, int flags, int fd, std::int64_t offset);

  std::byte* data_ = nullptr;
  std::int64_t size_ = 0;
};

/// Remembers the process that made it, so that a forked child can leave its parent's things alone.
class Birthplace {
 public:
  [[nodiscard]] bool is_here() const noexcept { return forks_ == process_forks; }

 private:
  static inline std::uint32_t process_forks = 0;  // Changes only in a child that has one thread.
  static const bool registered;

  std::uint32_t forks_ = process_forks;
};

/// This process's one T. It is never destroyed, since other threads and destructors may need it at
/// exit. A forked child gets a new one, as the parent's may have been locked by another thread.
template <class T>
T& per_process() {
  struct Holder {
    Birthplace birthplace;
    T value;
  };
  static std::atomic<Holder*> current = nullptr;
  Holder* holder = current.load(std::memory_order_acquire);
  if (holder != nullptr && holder->birthplace.is_here()) return holder->value;
  auto* made = new Holder();
  if (current.compare_exchange_strong(holder, made)) return made->value;
  delete made;
  return holder->value;
}

/// Throws ResourceError if the thread can't be had.
std::thread start_thread(std::function<void()> body);

/// A thread that takes no asynchronous signals, so that they reach the program's own threads.
std::thread start_library_thread(std::function<void()> body);

/// The number of cores that this thread may run on.
int usable_cores();

constexpr std::int64_t round_up(std::int64_t n, std::int64_t unit) {
  return (n + unit - 1) / unit * unit;
}

}  // namespace shardwise
