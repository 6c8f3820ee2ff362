#include "bench_referee.hpp"

#include <sched.h>
#include <sys/shm.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <string>
#include <system_error>
#include <thread>

namespace shardwise::bench {
namespace {

// Ranks leave a barrier one cache miss apart, which is as long as a tiny call takes. So they start
// by the clock instead, this long after the last one arrived.
constexpr std::int64_t start_delay_ns = 1500;

[[noreturn]] void throw_errno(const char* what) {
  throw std::system_error(errno, std::generic_category(), what);
}

cpu_set_t allowed_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0) throw_errno("sched_getaffinity");
  return cores;
}

int count_cores(const Group& group) {
  cpu_set_t cores = allowed_cores();
  const MutableView bits(&cores, DType::uint8, {sizeof cores});
  group.all_reduce(bits, {.op = Op::bit_or, .out = bits});
  return CPU_COUNT(&cores);
}

}  // namespace

std::int64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void pin(int rank, int ranks) {
  cpu_set_t cores = allowed_cores();
  if (CPU_COUNT(&cores) < ranks) return;
  for (int core = 0, seen = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &cores) && seen++ != rank) CPU_CLR(core, &cores);
  }
  if (sched_setaffinity(0, sizeof cores, &cores) != 0) throw_errno("sched_setaffinity");
}

// Written by one rank. It can be one turn ahead of a reader, so there are two values.
struct alignas(128) Referee::Seat {
  std::atomic<std::int64_t> turn;  // Publishes values[turn % 2].
  std::array<std::int64_t, 2> values;
  std::atomic<bool> left;  // Follows the last store to `turn`.
};

void Referee::Detach::operator()(Seat* seats) const noexcept {
  static_cast<void>(shmdt(seats));  // It fails only on an address that is not attached.
}

Referee::Referee(const Group& group, Hosts hosts) : group_(group) {
  if (hosts == Hosts::one && group.local_size() != group.size())
    throw Error("the benchmark needs all ranks on one host");
  crowded_ = count_cores(group) < group.size();
  attach();
}

Referee::~Referee() { seats_[group_.rank()].left.store(true, std::memory_order_release); }

// Linux lets others attach a System V segment that is marked for removal, so nothing can leak.
void Referee::attach() {
  const auto map = [this](int id) {
    void* address = shmat(id, nullptr, 0);
    if (reinterpret_cast<std::intptr_t>(address) != -1) seats_.reset(static_cast<Seat*>(address));
  };
  int id = -1;
  if (group_.rank() == 0) {
    id = shmget(IPC_PRIVATE, sizeof(Seat) * group_.size(), IPC_CREAT | 0600);
    if (id < 0) throw_errno("shmget");
    map(id);
    if (shmctl(id, IPC_RMID, nullptr) != 0) throw_errno("shmctl");
  }
  id = group_.broadcast(id);
  if (group_.rank() != 0) map(id);
  if (!seats_) throw_errno("shmat");
  group_.barrier();
}

void Referee::wait_for(int rank) const {
  const Seat& seat = seats_[rank];
  const auto arrived = [&] { return seat.turn.load(std::memory_order_acquire) >= turn_; };
  const std::int64_t begin = now();
  while (!arrived()) {
    if (crowded_) std::this_thread::yield();
    if (seat.left.load(std::memory_order_acquire) && !arrived()) {
      group_.barrier();  // Raises the first cause, once that rank has closed the group.
      throw Error("rank " + std::to_string(rank) + " left the benchmark");
    }
    if (static_cast<double>(now() - begin) * 1e-9 > group_.timeout()) {
      throw TimeoutError("rank " + std::to_string(rank) + " did not reach the next call", {rank});
    }
  }
}

std::int64_t Referee::max(std::int64_t value) {
  Seat& mine = seats_[group_.rank()];
  const auto parity = static_cast<std::size_t>(++turn_ % 2);
  mine.values[parity] = value;
  mine.turn.store(turn_, std::memory_order_release);
  for (int rank = 0; rank < group_.size(); ++rank) {
    wait_for(rank);
    value = std::max(value, seats_[rank].values[parity]);
  }
  return value;
}

std::int64_t Referee::time(const std::function<void()>& call) {
  const std::int64_t start = max(now()) + (crowded_ ? 0 : start_delay_ns);
  std::int64_t begin = now();
  while (begin < start) begin = now();
  call();
  // Waiting here also keeps an early rank's checking from slowing a rank that is still timed.
  return max(now() - begin);
}

}  // namespace shardwise::bench
