#include "transport/shm/activity.hpp"

#include "core/text.hpp"
#include "transport/shm/member.hpp"

namespace shardwise::transport::shm {
namespace {

// A waiting rank looks again after every nap, so one that hasn't for this long isn't running.
constexpr std::chrono::nanoseconds stale_after = std::chrono::seconds(1);

std::string describe_wait(const Membership& membership, const Activity::Wait& wait) {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(membership.members); ++rank) {
    if (wait.awaited[membership.members[rank]]) ranks.push_back(rank);
  }
  std::string awaited = ranks.empty() ? "" : name_ranks(ranks);
  if (wait.awaited.count() > ranks.size())
    awaited += cat(ranks.empty() ? "" : " and ", "a rank outside this group");
  return cat("in ", wait.call.data(), wait.group == membership.id ? "" : " on another group",
             awaited.empty() ? "" : ", waiting for ", awaited);
}

}  // namespace

std::string describe_activity(const Membership& membership, int rank) {
  const int member = membership.members[rank];
  if (membership.job->is_stopped(member)) return "is stopped by a signal or a debugger";
  std::string text;
  for (const Activity& activity : membership.job->activities(member)) {
    const Activity::Wait wait = activity.read();
    if (wait.heartbeat < Trace::now() - stale_after.count()) continue;
    text += cat(text.empty() ? "is " : ", and ", describe_wait(membership, wait));
  }
  return text.empty() ? "is not waiting in any Shardwise call" : text;
}

}  // namespace shardwise::transport::shm
