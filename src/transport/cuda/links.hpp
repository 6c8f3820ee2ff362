// The two links between GPUs, and what they share.
#pragma once

#include <functional>
#include <vector>

#include "transport/gpu.hpp"
#include "transport/waiter.hpp"

namespace shardwise::transport::cuda {

/// For ranks of one process. A collective.
std::unique_ptr<GpuLink> connect_peers(Transport& transport, Device device, Waiter& waiter);
/// For ranks in several processes. A collective.
std::unique_ptr<GpuLink> connect_nccl(Transport& transport, Device device, Waiter& waiter);

/// Returns once every rank is here. Their notes can then be read.
inline void meet(Transport& transport, Waiter& waiter, Note note = {}) {
  transport.agree(1, note, {}, waiter);
  transport.complete({}, {}, waiter);
}

template <class T>
std::vector<T> share(Transport& transport, Waiter& waiter, const T& own) {
  static_assert(sizeof(T) <= max_note_bytes && std::is_trivially_copyable_v<T>);
  meet(transport, waiter, std::as_bytes(std::span(&own, 1)));
  std::vector<T> all(transport.facts.size);
  for (int rank = 0; rank < transport.facts.size; ++rank) {
    std::memcpy(&all[rank], transport.note(rank).data(), sizeof(T));
  }
  return all;
}

/// Calls `visit(rank)` for each rank that gets a Send.
template <class Visit>
void each_receiver(const Transport& transport, const Send& send, Visit visit) {
  if (send.to != everyone) return visit(send.to);
  for (int rank = 0; rank < transport.facts.size; ++rank) {
    if (rank != transport.facts.rank) visit(rank);
  }
}

inline void count_round(Transport& transport, std::span<const Send> sends,
                        std::span<const Recv> recvs) {
  Traffic& traffic = transport.traffic(Lane::collective);
  for (const Send& send : sends)
    each_receiver(transport, send, [&](int) { traffic.sent += send.data.bytes; });
  for (const Recv& recv : recvs) traffic.received += recv.into.bytes;
}

}  // namespace shardwise::transport::cuda
