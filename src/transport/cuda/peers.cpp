// Ranks of one process. Kernels read and write peers' memory in place, ordered by two events a
// rank: `ready` before any peer touches its arrays, and `done` after it has touched theirs. The
// threads meet twice a round, since an event must be recorded before it is waited for. No thread
// waits for a GPU.
#include <mutex>
#include <set>
#include <shared_mutex>

#include "kernels/cuda/runtime.hpp"
#include "transport/cuda/shares.hpp"

namespace shardwise::transport::cuda {
namespace {

using kernels::Queue;
using kernels::cuda::check;
using kernels::cuda::Event;
using kernels::cuda::GpuScope;
using kernels::cuda::native;

/// Written by its rank before a round's first meeting, and read by the others until the second.
struct Seat {
  int gpu = 0;
  Event ready, done;
  std::vector<Send> sends;
  const std::byte* in = nullptr;
  std::byte* out = nullptr;
};

/// It lives as long as any rank's link, so that a rank may leave while others wait for its events.
struct Table {
  std::vector<std::unique_ptr<Seat>> seats;
  std::shared_mutex mutex;  // Shared by ranks that are queueing work on others' arrays.
  int deserter = -1;        // A rank that failed, and whose arrays may be gone.
};

/// What never ends but by the loss of a rank.
struct Deserter final : Awaited {
  explicit Deserter(int lost) : rank(lost) {}
  Progress poll() override { return Progress::none; }
  void each_absent(const RankVisitor& visit) override { visit(rank); }

  int rank;
};

class Peers final : public GpuLink {
 public:
  Peers(Transport& transport, Device device, Waiter& waiter)
      : transport_(transport), rank_(transport.facts.rank), size_(transport.facts.size) {
    struct Greeting {
      std::shared_ptr<Table>* table;
      std::int64_t gpu;
    };
    // If the meeting fails, others may yet read rank 0's pointer, so it is then never freed.
    auto* const made = rank_ == 0 ? new std::shared_ptr<Table>(std::make_shared<Table>()) : nullptr;
    if (made != nullptr) (*made)->seats.resize(size_);
    const auto greetings = share(transport, waiter, Greeting{made, device.index});
    table_ = *greetings[0].table;
    table_->seats[rank_] = std::make_unique<Seat>();
    seat(rank_).gpu = device.index;
    for (const Greeting& greeting : greetings) other_gpus_.insert(static_cast<int>(greeting.gpu));
    other_gpus_.erase(device.index);
    bool reaches = true;
    for (const int gpu : other_gpus_)
      reaches = kernels::cuda::enable_peer_access(device.index, gpu) && reaches;
    const auto reached = share<char>(transport, waiter, reaches ? 1 : 0);
    direct_ = std::ranges::count(reached, 0) == 0;
    delete made;
  }

  void complete(Queue& queue, std::span<const Send> sends, std::span<const Recv> recvs,
                Waiter& waiter) override {
    std::vector<bool> readers(size_);
    seat(rank_).sends.clear();
    for (const Send& send : sends) {
      if (send.data.bytes == 0) continue;
      seat(rank_).sends.emplace_back(send.to, offer(queue, send.data));
      each_receiver(transport_, send, [&](int rank) { readers[rank] = true; });
    }
    round(queue, readers, waiter, [&] { receive(queue, recvs); });
    count_round(transport_, sends, recvs);
  }

  void fold(Queue& queue, const Fold& fold, Waiter& waiter) override {
    Shares shares(queue, fold, transport_.facts);
    if (!direct_) {
      return shares.fold_by([&](auto sends, auto recvs) { complete(queue, sends, recvs, waiter); });
    }
    if (fold.in.nbytes() == 0) return;
    seat(rank_).in = offer(queue, Region(shares.in, fold.in.nbytes())).data;
    if (shares.out != nullptr && !is_reachable(shares.out))
      shares.out = queue.scratch(fold.out.nbytes());
    seat(rank_).out = shares.out;
    std::vector<bool> combiners(size_);
    for (int rank = 0; rank < size_; ++rank) combiners[rank] = shares.of(rank).size() > 0;
    round(queue, combiners, waiter, [&] { combine_share(queue, shares); });
    shares.settle();
    count_fold(shares);
  }

 private:
  [[nodiscard]] Seat& seat(int rank) const { return *table_->seats[rank]; }
  [[nodiscard]] Traffic& traffic() const { return transport_.traffic(Lane::collective); }

  // Peer access doesn't extend to the program's own pools, or to memory that it maps itself.
  [[nodiscard]] bool is_reachable(const std::byte* data) const {
    return std::ranges::all_of(other_gpus_, [&](int gpu) {
      const GpuScope scope(gpu);
      cudaPointerAttributes attributes = {};
      check(cudaPointerGetAttributes(&attributes, data), "ask about peer access");
      return attributes.devicePointer == data;
    });
  }

  /// The data where peers can get it: for a kernel if they have access, and else for a plain copy.
  Region offer(Queue& queue, const Region& data) const {
    if (direct_ ? is_reachable(data.data) : data.contiguous()) return data;
    const Region packed(queue.scratch(data.bytes), data.bytes);
    queue.copy(packed, data);
    traffic().staged += data.bytes;
    traffic().paths |= staged_path;
    return packed;
  }

  /// `work` touches peers' arrays, and the `visitors` touch this rank's.
  template <class Work>
  void round(Queue& queue, const std::vector<bool>& visitors, Waiter& waiter, Work work) {
    cudaStream_t stream = native(queue.stream);
    seat(rank_).ready.record(stream);
    try {
      meet(transport_, waiter);
      std::shared_lock lock(table_->mutex);
      if (Deserter deserter(table_->deserter); deserter.rank >= 0) {
        lock.unlock();
        waiter.wait(deserter);
      }
      try {
        work();
      } catch (...) {
        seat(rank_).done.record(stream);  // Peers' arrays must outlive the part that was queued.
        throw;
      }
      seat(rank_).done.record(stream);
      lock.unlock();
      meet(transport_, waiter);
    } catch (...) {
      desert(stream);
      throw;
    }
    for (int rank = 0; rank < size_; ++rank) {
      if (visitors[rank] && rank != rank_) seat(rank).done.precede(stream);
    }
  }

  // Keeps peers from queueing more on this rank's arrays, and orders the stream after what they
  // have.
  void desert(cudaStream_t stream) noexcept {
    const std::unique_lock lock(table_->mutex);
    if (table_->deserter < 0) table_->deserter = rank_;
    try {
      for (int rank = 0; rank < size_; ++rank) seat(rank).done.precede(stream);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the GPU runs nothing more.
    }
  }

  void receive(Queue& queue, std::span<const Recv> recvs) const {
    int from = -1;
    std::vector<Send>::const_iterator next;
    for (const Recv& recv : recvs) {
      if (recv.into.bytes == 0) continue;
      const Seat& sender = seat(recv.from);
      if (std::exchange(from, recv.from) != recv.from) {
        sender.ready.precede(native(queue.stream));
        next = sender.sends.begin();
      }
      while (next->to != rank_ && next->to != everyone) ++next;
      fetch(queue, recv.into, next++->data, sender.gpu);
    }
  }

  void fetch(Queue& queue, const Region& into, const Region& data, int gpu) const {
    traffic().direct += into.bytes;
    traffic().paths |= direct_path;
    if (direct_) return queue.copy(into, data);
    std::byte* const room = queue.room_for(into);
    check(cudaMemcpyPeerAsync(room, queue.device.index, data.data, gpu, into.bytes,
                              native(queue.stream)),
          "copy between GPUs");
    queue.settle(into, room);
  }

  void combine_share(Queue& queue, const Shares& shares) const {
    const Range share = shares.of(rank_);
    if (share.size() == 0) return;
    std::vector<const std::byte*> inputs;
    std::vector<std::byte*> outputs;
    for (int rank = 0; rank < size_; ++rank) {
      const Seat& peer = seat(rank);
      if (rank != rank_) peer.ready.precede(native(queue.stream));
      inputs.push_back(peer.in + share.begin);
      outputs.push_back(shares.gets(rank, rank_) ? peer.out + shares.out_offset(rank_) : nullptr);
    }
    shares.combine(inputs, outputs, share.size());
  }

  void count_fold(const Shares& shares) const {
    const std::int64_t own = shares.of(rank_).size();
    for (int rank = 0; rank < size_; ++rank) {
      if (rank == rank_) continue;
      const std::int64_t theirs = shares.of(rank).size();
      const std::int64_t written = shares.gets(rank, rank_) ? own : 0;
      traffic().sent += theirs + written;
      traffic().received += own + (shares.gets(rank_, rank) ? theirs : 0);
      traffic().direct += own + written;
      traffic().paths |= direct_path;
    }
  }

  Transport& transport_;
  const int rank_, size_;
  std::shared_ptr<Table> table_;
  std::set<int> other_gpus_;
  bool direct_ = false;  // Whether every rank's GPU has access to every other's.
};

}  // namespace

std::unique_ptr<GpuLink> connect_peers(Transport& transport, Device device, Waiter& waiter) {
  return std::make_unique<Peers>(transport, device, waiter);
}

}  // namespace shardwise::transport::cuda
