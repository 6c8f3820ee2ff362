// Whether a group is open, who is inside it, and why it closed.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "core/system.hpp"
#include "transport/gpu.hpp"

namespace shardwise::detail {

/// Guards a transport. Once it is shut, the last call to leave releases the transport, so any
/// thread, or a signal handler run by a waiting call, can shut it without waiting.
class Gate {
 public:
  explicit Gate(std::unique_ptr<transport::Transport> transport)
      : transport_(std::move(transport)) {}

  [[nodiscard]] transport::Transport& transport() const noexcept { return *transport_; }
  [[nodiscard]] bool in_own_process() const noexcept { return birthplace_.is_here(); }
  void require_own_process() const {
    if (!in_own_process()) reject_forked();
  }

  /// The GPU that this rank uses in the group, and its link, from the first call on one. They
  /// belong to the collective lane.
  std::optional<Device> gpu;
  std::unique_ptr<transport::GpuLink> gpu_link;

  /// Before a call is handed to a library thread. Throws ArgumentError if it can't be.
  void require_background() const;

  /// The right to use one lane. Getting it throws the first cause if the group is closed.
  class Pass {
   public:
    Pass(Gate& gate, transport::Lane lane)
        : gate_(gate), weight_(lane == transport::Lane::collective ? collective : 1) {
      gate.require_own_process();
      const std::uint64_t before = gate.state_.fetch_add(weight_);
      const bool is_second = weight_ == collective && before >= collective;
      if (before >= shut_bit || is_second || gate.transport_->has_failed()) {
        gate.turn_away(before, weight_, lane);
      }
    }
    ~Pass() { gate_.leave(weight_); }
    /// For another thread, on the message lane. It never fails.
    Pass(const Pass& other) noexcept : gate_(other.gate_), weight_(other.weight_) {
      gate_.state_.fetch_add(weight_);
    }
    Pass& operator=(const Pass&) = delete;

   private:
    Gate& gate_;
    std::uint64_t weight_;
  };

  /// With a pass, in a catch block: closes the group for the exception being handled. Returns what
  /// to throw: the group's first cause, or the same exception if it isn't the library's.
  [[nodiscard]] std::exception_ptr fail(transport::Lane lane);

  /// Closes the group without a cause. Calls inside give up at their next sleep.
  void shut() noexcept;

 private:
  // The state counts message calls in its low bits and collectives above them.
  static constexpr std::uint64_t collective = std::uint64_t{1} << 32;
  static constexpr std::uint64_t shut_bit = std::uint64_t{1} << 63;

  void leave(std::uint64_t weight) noexcept {
    if (state_.fetch_sub(weight) - weight == shut_bit) release();
  }
  void release() noexcept;
  void record(const transport::Cause& cause);
  [[noreturn]] void raise_cause();
  [[noreturn]] void turn_away(std::uint64_t before, std::uint64_t weight, transport::Lane lane);
  [[noreturn]] static void reject_forked();

  std::unique_ptr<transport::Transport> transport_;
  Birthplace birthplace_;
  std::atomic<std::uint64_t> state_ = 0;
  std::atomic_flag released_;
  std::mutex mutex_;
  std::optional<transport::Cause> cause_;
};

}  // namespace shardwise::detail
