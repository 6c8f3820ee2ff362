#include "transport/shm/member.hpp"

#include <mutex>
#include <system_error>
#include <thread>

#include "core/text.hpp"
#include "memory/heap.hpp"

namespace shardwise::transport::shm {
namespace {

constexpr std::int64_t line = 64;

// Marks the Address of a handle as one in its owner's private memory.
constexpr Address private_bit = Address{1} << 62;

/// Boards whose owner has left. Each is freed once no member can touch it any more.
class RetiredBoards {
 public:
  void add_and_sweep(Membership membership) {
    const std::scoped_lock lock(mutex_);
    if (membership.board_owner) boards_.push_back(std::move(membership));
    std::erase_if(boards_, is_deserted);
  }

 private:
  static bool is_deserted(const Membership& retired) {
    const int size = static_cast<int>(retired.members.size());
    const Board board(retired.board, size);
    for (int rank = 0; rank < size; ++rank) {
      if (board.seat(rank).state != Seat::State::released &&
          retired.job->is_alive(retired.members[rank])) {
        return false;
      }
    }
    return true;
  }

  std::mutex mutex_;
  std::vector<Membership> boards_;
};

bool has_voted(Post& post, std::int64_t vote) {
  return std::atomic_ref(post.head.vote).load(std::memory_order_acquire) ==
         static_cast<std::uint32_t>(vote);
}

}  // namespace

Member::Member(Membership membership)
    : rank(membership.rank),
      size(static_cast<int>(membership.members.size())),
      board(membership.board, size),
      membership_(std::move(membership)) {
  board.seat(rank).reads_private_memory = membership_.job->reads_private_memory();
}

Member::~Member() {
  leave(Seat::State::left);
  board.seat(rank).state = Seat::State::released;
  per_process<RetiredBoards>().add_and_sweep(std::move(membership_));
}

void Member::cast(std::int64_t body_bytes) {
  auto* const to = reinterpret_cast<std::byte*>(&own_post().head);
  const auto* const from = reinterpret_cast<const std::byte*>(draft_.get());
  const std::int64_t bytes = std::int64_t{offsetof(Post::Head, body)} + body_bytes;
  cast_bytes_ = bytes;
  if (bytes > line) std::memcpy(to + line, from + line, bytes - line);
  constexpr std::size_t flag = sizeof(Post::Head::vote);
  std::memcpy(to + flag, from + flag, line - flag);
  std::atomic_ref(own_post().head.vote)
      .store(static_cast<std::uint32_t>(vote_), std::memory_order_release);
  counted_ = 0;
  verdict_ = draft_->ballot == refusal ? Verdict::refused : Verdict::agreed;
}

bool Member::count_ballots() {
  for (; counted_ < size; ++counted_) {
    if (counted_ == rank) continue;
    Post& theirs = post(counted_);
    if (!has_voted(theirs, vote_)) return false;
    if (theirs.head.ballot == refusal) {
      verdict_ = Verdict::refused;
    } else if (theirs.head.ballot != draft_->ballot && verdict_ == Verdict::agreed) {
      verdict_ = Verdict::mismatch;
    }
  }
  return true;
}

void Member::each_absent_voter(const RankVisitor& visit) const {
  for (int other = counted_; other < size; ++other) {
    if (!has_voted(post(other), vote_)) visit(other);
  }
}

// Through a ring, an idle sender's copy overlaps the reader's, and one copy serves many readers.
bool Member::is_for_kernel(const Send& send) const {
  const Region& data = send.data;
  return data.bytes < kernels::streaming_min_bytes && send.sender == Sender::busy &&
         data.contiguous() && (send.to != everyone || size == 2) &&
         board.seat(send.to != everyone ? send.to : 1 - rank).reads_private_memory;
}

std::optional<Region> Member::handle_of(const Send& send, std::int64_t min_private_bytes) const {
  if (send.data.rows != nullptr || send.data.run < direct_min_run) return std::nullopt;
  auto address = address_of(send.data.data);
  if (!address && send.data.bytes >= min_private_bytes && is_for_kernel(send)) {
    address = std::bit_cast<Address>(send.data.data) | private_bit;
  }
  if (!address) return std::nullopt;
  Region handle = send.data;
  handle.data = std::bit_cast<std::byte*>(*address);
  return handle;
}

void Member::pull(int owner, Region handle, const Region& into, Range bytes, kernels::Store store) {
  const auto address = std::bit_cast<Address>(handle.data);
  if (quarantines_ && (address & private_bit) != 0) {
    return pull_private(owner, address ^ private_bit, into, bytes);
  }
  handle.data = reach(owner, address);
  visit({&owner, 1}, [&] { kernels::copy(into, handle, bytes.begin, bytes.size(), store); });
}

void Member::push(int owner, Address address, const Region& data, Range bytes) {
  std::byte* const into = reach(owner, address) + bytes.begin;
  visit({&owner, 1}, [&] {
    kernels::pack(into, data, bytes.begin, bytes.size(), kernels::store_for(data.bytes));
  });
}

void Member::pull_private(int owner, Address address, const Region& into, Range bytes) {
  Job& job = *membership_.job;
  int error = 0;
  visit({&owner, 1}, [&] { error = job.read(membership_.members[owner], address, into, bytes); });
  // Even after a read that worked, since a dead process's id may have passed to another.
  if (!job.is_alive(membership_.members[owner])) {
    throw PeerLostError(cat("rank ", owner, " died in the middle of a call"), owner);
  }
  if (error != 0) {
    throw ResourceError(cat("rank ", rank, " cannot read an array of rank ", owner,
                            " with process_vm_readv: ", std::generic_category().message(error),
                            "; set SHARDWISE_SINGLE_COPY=0"));
  }
}

void Member::require_open(std::span<const int> owners) const {
  for (const int owner : owners) {
    if (board.seat(owner).state != Seat::State::open) {
      throw PeerLostError(cat("rank ", owner, " left the group in the middle of a call"), owner);
    }
  }
}

Transport::Presence Member::presence(int of) const {
  // In this order, so that a rank which closes and then exits is never called dead.
  const bool alive = membership_.job->is_alive(membership_.members[of]);
  if (board.seat(of).state != Seat::State::open) return Transport::Presence::left;
  return alive ? Transport::Presence::present : Transport::Presence::dead;
}

bool Member::is_doomed(Lane lane) const {
  const Seat::StoredCause* cause = first_cause();
  return cause != nullptr && (lane == Lane::message || vote_ >= cause->vote);
}

void Member::leave(Seat::State state) noexcept {
  board.seat(rank).state = state;
  board.bell(Lane::collective).ring(Bell::all);
  board.bell(Lane::message).ring(Bell::all);
}

Cause Member::abort(Lane lane, const Cause& cause) {
  // Written in full before it is claimed, so that dying half-way leaves no trace.
  if (cause.kind != Cause::Kind::closed && !has_published_cause_.test_and_set()) {
    Seat::StoredCause& stored = board.seat(rank).cause;
    stored.vote = unserved_.load(std::memory_order_relaxed);
    stored.kind = cause.kind;
    for (const int named : cause.ranks) stored.ranks[named] = true;
    cause.message.copy(stored.message.data(), stored.message.size() - 1);
    int none = 0;
    board.commons().first_cause.compare_exchange_strong(none, rank + 1);
  }
  leave(Seat::State::left);
  if (lane == Lane::collective) {
    for (const void* memory : std::exchange(exposed_, {})) withdraw(memory);
  }
  const Seat::StoredCause* first = first_cause();
  if (first == nullptr) return cause;
  Cause shared{first->kind, {}, first->message.data()};
  for (int other = 0; other < size; ++other) {
    if (first->ranks[other]) shared.ranks.push_back(other);
  }
  return shared;
}

void Member::withdraw(const void* memory) noexcept {
  if (quarantines_) return memory::Heap::instance().quarantine(memory);
  // A visit is one bounded step, and any that starts from now on turns back.
  for (int other = 0; other < size; ++other) {
    while (board.seat(other).visits != 0) std::this_thread::yield();
  }
}

}  // namespace shardwise::transport::shm
