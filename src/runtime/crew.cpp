#include "runtime/crew.hpp"

#include <chrono>

#include "collectives/group_state.hpp"
#include "core/text.hpp"

namespace shardwise {

Team::Crew::Crew(int size, std::vector<Device> given)
    : devices(std::move(given)),
      groups_(runtime::make_thread_groups(size)),
      crowded_(size > usable_cores()) {
  devices.resize(size);
  for (int rank = 0; rank < size; ++rank) {
    if (devices[rank].kind != devices[0].kind) {
      reject("a team's devices must be of one kind, not ", devices[0], " and ", devices[rank]);
    }
    if (!is_gpu(devices[rank])) continue;
    transport::cuda_part().require_gpu(devices[rank].index);
    detail::Access::state(groups_[rank])->gate.gpu = devices[rank];
  }
  try {
    for (int rank = 1; rank < size; ++rank) {
      threads_.push_back(start_library_thread([this, rank] { serve(groups_[rank]); }));
    }
  } catch (...) {
    close();
    throw;
  }
}

// Calls in a loop follow each other sooner than a sleeping thread could be woken.
template <class Ready>
void Team::Crew::await(std::condition_variable& changed, Ready ready) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(crowded_ ? 0 : 50);
  while (std::chrono::steady_clock::now() < end) {
    if (ready()) return;
  }
  std::unique_lock lock(mutex_);
  changed.wait(lock, ready);
}

void Team::Crew::attempt(const Group& group) {
  try {
    (*job_)(group);
  } catch (...) {
    cause_.record();
  }
}

void Team::Crew::serve(const Group& group) {
  for (std::int64_t served = 0;; ++served) {
    await(posted_, [&] { return round_ > served; });
    if (job_ == nullptr) return;
    attempt(group);
    if (--busy_ > 0) continue;
    const std::scoped_lock lock(mutex_);
    finished_.notify_one();
  }
}

void Team::Crew::run(const Job& job) {
  if (!in_own_process()) reject("this team belongs to the process that forked this one");
  const std::scoped_lock turn(turn_);
  if (closed_) reject("the team is closed");
  post(&job);
  attempt(groups_[0]);
  await(finished_, [&] { return busy_ == 0; });
  cause_.rethrow();
}

void Team::Crew::post(const Job* job) {
  const std::scoped_lock lock(mutex_);
  job_ = job;
  busy_ = size() - 1;
  ++round_;
  posted_.notify_all();
}

void Team::Crew::close() {
  if (!in_own_process()) return;
  const std::scoped_lock turn(turn_);
  if (std::exchange(closed_, true)) return;
  post(nullptr);
  for (std::thread& thread : threads_) thread.join();
  for (const Group& group : groups_) group.close();
}

}  // namespace shardwise
