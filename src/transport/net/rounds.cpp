#include "transport/net/rounds.hpp"

#include "transport/net/tuning.hpp"

namespace shardwise::transport::net {
namespace {

/// A rank's luggage is a list of these, each followed by its data. A multicast that is too large to
/// ride has a label alone, so that the other ranks can tell whether to form a tree.
struct Label {
  std::int32_t to, bytes;
};

constexpr std::int64_t label_bytes = sizeof(Label);

Label read_label(std::span<const std::byte> luggage) {
  Label label{};
  std::memcpy(&label, luggage.data(), sizeof label);
  return label;
}

}  // namespace

Verdict Rounds::agree(Ballot ballot, Note note, std::span<const Send> sends, Waiter& waiter) {
  sends_ = circle_.size > 1 ? sends : std::span<const Send>();
  std::int64_t total = 0;
  each_run(sends_, &Send::to, &Send::data,
           [&](int, auto, std::int64_t bytes) { total += label_bytes + bytes; });
  const bool multicasts = total > 0 && sends[0].to == everyone;
  rides_ = total <= (multicasts ? label_bytes + riding_multicast_bytes(circle_.size)
                                : riding_addressed_bytes(circle_.size));
  std::byte* at = voter_.prepare(note, rides_ ? total : (multicasts ? label_bytes : 0));
  if (rides_ || multicasts) {
    each_run(sends_, &Send::to, &Send::data,
             [&](int to, std::span<const Send> run, std::int64_t bytes) {
               const Label label{to, rides_ ? static_cast<std::int32_t>(bytes) : 0};
               std::memcpy(at, &label, sizeof label);
               at += sizeof label;
               for (const Send& send : run.first(rides_ ? run.size() : 0)) {
                 kernels::pack(at, send.data, 0, send.data.bytes);
                 at += send.data.bytes;
               }
             });
  }
  return voter_.vote(ballot, waiter);
}

const std::byte* Rounds::riding_from(int from) const {
  for (auto luggage = voter_.luggage(from); !luggage.empty();) {
    const Label label = read_label(luggage);
    if (label.bytes > 0 && (label.to == circle_.rank || label.to == everyone))
      return luggage.data() + sizeof label;
    luggage = luggage.subspan(sizeof label + label.bytes);
  }
  return nullptr;
}

// The rank whose multicast follows the vote, if there is just one; else -1.
int Rounds::only_multicaster() const {
  int found = -1;
  for (int rank = 0; rank < circle_.size; ++rank) {
    if (voter_.luggage(rank).empty() || read_label(voter_.luggage(rank)).bytes > 0) continue;
    if (found >= 0) return -1;
    found = rank;
  }
  return found;
}

void Rounds::add_sends() {
  for (const Send& send : sends_) {
    if (send.to != everyone) streams_.add(send.to, false, send.data);
    for (int step = 1; send.to == everyone && step < circle_.size; ++step) {
      streams_.add((circle_.rank + step) % circle_.size, false, send.data);
    }
  }
}

void Rounds::complete(std::span<const Recv> recvs, std::span<const Copy> copies, Waiter& waiter) {
  for (const Send& send : sends_)
    traffic_.sent += send.data.bytes * (send.to == everyone ? circle_.size - 1 : 1);
  const bool has_data = !recvs.empty() || !sends_.empty();
  if (has_data) traffic_.paths |= network_path;
  const int root = has_data ? only_multicaster() : -1;
  if (root == circle_.rank) streams_.spread(root, sends_[0].data, waiter);
  each_run(recvs, &Recv::from, &Recv::into,
           [&](int from, std::span<const Recv> run, std::int64_t bytes) {
             traffic_.received += bytes;
             if (from == root) return streams_.spread(root, run[0].into, waiter);
             const std::byte* riding = riding_from(from);
             for (const Recv& recv : run) {
               if (riding == nullptr) streams_.add(from, true, recv.into);
               if (riding != nullptr)
                 kernels::unpack(recv.into, 0, std::exchange(riding, riding + recv.into.bytes),
                                 recv.into.bytes);
             }
           });
  if (!rides_ && root != circle_.rank) add_sends();
  streams_.run(copies, waiter);
  sends_ = {};
}

}  // namespace shardwise::transport::net
