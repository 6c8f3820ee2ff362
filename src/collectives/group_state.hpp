// What the copies of a Group share, and the library's way into the public handles.
#pragma once

#include "collectives/call.hpp"
#include "collectives/messenger.hpp"
#include "shardwise/group.hpp"

namespace shardwise::detail {

class GroupState {
 public:
  explicit GroupState(std::unique_ptr<transport::Transport> transport)
      : gate(std::move(transport)), messenger(gate) {}
  ~GroupState() { close(); }

  Gate gate;
  Messenger messenger;

  /// Runs `body(call)` as a collective on this thread, after those already started.
  template <class Body>
  auto run(const CallName& name, Body body) {
    if (!worker_.is_idle()) drain();
    return run_now(name, body);
  }

  /// Runs it on the group's worker thread. A call on GPU arrays is made here and now instead, so
  /// that it takes its place on the stream, and among other groups' calls, in the program's order.
  std::shared_ptr<Task> start(const CallName& name, std::function<Array(Call&)> body,
                              bool on_gpu = false);

  /// Blocks until a task of this group is done. An interrupt closes the group and goes on.
  void await(Task& task);

  void close();

 private:
  template <class Body>
  auto run_now(const CallName& name, Body& body) {
    const Gate::Pass pass(gate, transport::Lane::collective);
    return Call(gate, workspace_, name).run(body);
  }

  std::shared_ptr<Task> run_as_task(const CallName& name, std::function<Array(Call&)> body);
  void drain();
  void close_for_current_exception() noexcept;

  Workspace workspace_;
  Worker worker_;
};

template <class... Views>
bool any_on_gpu(const Views&... views) {
  return (is_gpu(views.device()) || ...);
}

struct Access {
  static Group make_group(std::unique_ptr<transport::Transport> transport);
  static Work make_work(std::shared_ptr<GroupState> group, std::shared_ptr<Task> task);
  static const std::shared_ptr<GroupState>& state(const Group& group) { return group.state_; }
  static const std::shared_ptr<GroupState>& state(const Starter& starter) { return starter.group_; }
};

}  // namespace shardwise::detail
