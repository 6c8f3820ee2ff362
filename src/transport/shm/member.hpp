// One rank's place on a board: its votes, its reach into others' arrays, and its leaving.
#pragma once

#include <memory>
#include <vector>

#include "transport/shm/board.hpp"
#include "transport/shm/job.hpp"
#include "transport/shm/stager.hpp"
#include "transport/waiter.hpp"

namespace shardwise::transport::shm {

/// What a rank needs to take its place.
struct Membership {
  std::shared_ptr<Job> job;
  std::vector<int> members;  ///< Each rank's number in the job.
  int rank;
  std::byte* board;
  std::shared_ptr<void> board_owner;  ///< On the rank that allocated the board.
  std::uint64_t id = 0;               ///< Tells the job's groups apart.
};

class Member {
 public:
  explicit Member(Membership membership);
  ~Member();
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;

  const int rank, size;
  const Board board;

  [[nodiscard]] const Membership& membership() const { return membership_; }

  // Voting.

  /// Moves on to the next vote. Until it is cast, only this rank's own post may be used.
  void open_vote() {
    ++vote_;
    unserved_.store(vote_, std::memory_order_relaxed);
    exposed_.clear();
  }
  /// Nothing more is needed from this rank for the current vote's call.
  void finish_call() {
    if (cast_bytes_ > 64)
      claim_lines(reinterpret_cast<std::byte*>(&board.post(rank, vote_ + 1).head) + 64, 64);
    unserved_.store(vote_ + 1, std::memory_order_relaxed);
    exposed_.clear();
  }

  [[nodiscard]] Post& post(int of) const { return board.post(of, vote_); }
  [[nodiscard]] Post& own_post() const { return post(rank); }
  /// No one reads it once all ballots of this vote are in.
  [[nodiscard]] const std::byte* next_ring() const {
    return board.ring(board.post(rank, vote_ + 1));
  }

  /// The head is drafted in private and copied at once: peers are polling its line, and would take
  /// the line away between one store and the next.
  Post::Head& draft() { return *draft_; }
  void cast(std::int64_t body_bytes);
  /// This rank's own comes from the draft, since a peer's read has taken the posted line away.
  [[nodiscard]] const Post::Head& head(int of) const {
    return of == rank ? *draft_ : post(of).head;
  }

  /// Whether all ballots are in. Once they are, `verdict` is known.
  bool count_ballots();
  [[nodiscard]] Verdict verdict() const { return verdict_; }
  void each_absent_voter(const RankVisitor& visit) const;

  // Direct access.

  [[nodiscard]] std::optional<Address> address_of(const void* memory) const {
    return membership_.job->expose(memory);
  }
  /// A copy of the data with an Address for its pointer, if `send.to` can reach it and that pays.
  [[nodiscard]] std::optional<Region> handle_of(const Send& send,
                                                std::int64_t min_private_bytes) const;
  /// Records that the current collective lets peers into this memory.
  void note_exposed(const void* memory) { exposed_.push_back(memory); }
  std::byte* reach(int owner, Address address) {
    return membership_.job->reach(membership_.members[owner], address);
  }
  /// Copies a range of a peer's array. Throws if the peer has left the call, before or meanwhile.
  void pull(int owner, Region handle, const Region& into, Range bytes, kernels::Store store);

  /// Likewise, the other way, into the same range of a contiguous array.
  void push(int owner, Address address, const Region& data, Range bytes);

  /// Runs `access` on the arrays of `owners`, with the same guarantee.
  template <class Access>
  void visit(std::span<const int> owners, Access access) {
    if (quarantines_) {
      require_open(owners);
      access();
    } else {
      // All seq_cst: either a leaving owner sees this visit, or we see that it has left.
      struct Visit {
        std::atomic<int>& visits;
        ~Visit() { visits.fetch_sub(1); }
      } const visit{board.seat(rank).visits};
      visit.visits.fetch_add(1);
      require_open(owners);
      return access();
    }
    // A process doesn't wait for its visitors, so what was read counts only if it is still there.
    std::atomic_thread_fence(std::memory_order_acquire);
    require_open(owners);
  }

  // Leaving.

  [[nodiscard]] Transport::Presence presence(int of) const;
  [[nodiscard]] const Seat::StoredCause* first_cause() const {
    const int holder = board.commons().first_cause.load(std::memory_order_acquire);
    return holder != 0 ? &board.seat(holder - 1).cause : nullptr;
  }
  [[nodiscard]] bool is_doomed(Lane lane) const;
  Cause abort(Lane lane, const Cause& cause);
  void withdraw(const void* memory) noexcept;

 private:
  [[nodiscard]] bool is_for_kernel(const Send& send) const;
  void pull_private(int owner, Address address, const Region& into, Range bytes);
  void require_open(std::span<const int> owners) const;
  void leave(Seat::State state) noexcept;

  Membership membership_;
  const bool quarantines_ = membership_.job->quarantines();
  std::unique_ptr<Post::Head> draft_ = std::make_unique<Post::Head>();
  std::int64_t vote_ = 0;
  std::atomic<std::int64_t> unserved_ = 1;  // The message lane reads it when it fails.
  std::int64_t cast_bytes_ = 0;
  int counted_ = 0;
  Verdict verdict_ = Verdict::agreed;
  std::vector<const void*> exposed_;
  std::atomic_flag has_published_cause_;
};

/// Waits for the ballots of a vote that this rank has cast, doing `meanwhile` while it can.
template <class Meanwhile>
Verdict await_verdict(Member& member, Waiter& waiter, Meanwhile meanwhile) {
  struct Count final : Awaited {
    Count(Member& voter, Meanwhile& work) : member(voter), meanwhile(work) {}
    Progress poll() override {
      return member.count_ballots() ? Progress::done : progress(false, meanwhile());
    }
    void each_absent(const RankVisitor& visit) override { member.each_absent_voter(visit); }

    Member& member;
    Meanwhile& meanwhile;
  } count(member, meanwhile);
  waiter.wait(count);
  if (member.verdict() != Verdict::agreed) member.finish_call();
  return member.verdict();
}

}  // namespace shardwise::transport::shm
