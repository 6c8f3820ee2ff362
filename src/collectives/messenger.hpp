// A group's send, recv and sendrecv: checks them, waits for them, and moves started ones along.
#pragma once

#include <optional>

#include "collectives/gate.hpp"
#include "collectives/mailbox.hpp"
#include "collectives/task.hpp"
#include "memory/pages.hpp"

namespace shardwise::detail {

/// The arguments of one of the three calls. Without `x` it doesn't send; without `options` it
/// doesn't receive.
struct Errand {
  const char* call;
  int tag;
  Stream stream;
  const View* x = nullptr;
  int to = 0;
  const RecvOptions* options = nullptr;
  int source = any_source;
};

class Messenger {
 public:
  explicit Messenger(Gate& gate) : gate_(gate), mailbox_(gate.transport()) {}
  ~Messenger() { stop(); }

  Array run(const Errand& errand);
  /// `owner` keeps the errand's `x` alive.
  std::shared_ptr<Task> start(Errand errand, std::shared_ptr<const void> owner);
  /// Once the gate is shut: ends the thread that serves started calls.
  void stop();

 private:
  struct Started;
  struct Watch;

  void check(const Errand& errand) const;
  Array hasten(Errand errand);
  Array exchange(const Errand& errand);
  void post(const Errand& errand, const View* x, Transfer& transfer);
  void await(const char* call, const Transfer* transfer);
  void sweep();
  std::exception_ptr fail();
  /// Closes the group if the step throws.
  template <class Step>
  auto guard(Step step);
  void serve();

  Gate& gate_;
  std::mutex mutex_;  // Guards all below. Any thread that waits also moves every transfer.
  Mailbox mailbox_;
  bool abandoned_ = false, stopping_ = false;
  std::vector<std::shared_ptr<Started>> started_;
  std::optional<Gate::Pass> courier_pass_;  // Held from a start until none is left.
  std::condition_variable changed_;
  std::thread courier_;
  memory::Scratch input_memory_;
};

}  // namespace shardwise::detail
