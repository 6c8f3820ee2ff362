#include "transport/shm/shm.hpp"

#include <numeric>

#include "core/digest.hpp"
#include "core/text.hpp"
#include "transport/shm/channels.hpp"
#include "transport/shm/folder.hpp"
#include "transport/shm/rendezvous.hpp"
#include "transport/shm/round.hpp"

namespace shardwise::transport::shm {
namespace {

struct Round final : Awaited {
  Round(Member& member, Traffic& traffic) : out(member, traffic), in(member, traffic) {}

  Progress poll() override {
    bool moved = out.stage() || out.assist();
    moved |= in.advance();
    return progress(in.is_done() && out.is_done(), moved);
  }

  void each_absent(const RankVisitor& visit) override {
    out.each_absent(visit);
    in.each_absent(visit);
  }

  Outflow out;
  Inflow in;
};

class SharedMemory final : public Transport {
 public:
  SharedMemory(Membership membership, double seconds) : Transport(facts_of(membership), seconds) {
    parts_.emplace(std::move(membership), traffic(Lane::collective));
  }

  Verdict agree(Ballot ballot, Note note, std::span<const Send> sends, Waiter& waiter) override {
    Member& member = parts_->member;
    member.open_vote();
    Post::Head& draft = member.draft();
    draft.ballot = ballot;
    draft.note_bytes = static_cast<std::uint16_t>(note.size());
    std::ranges::copy(note, draft.body.begin());
    member.cast(parts_->round.out.offer(sends, directory_offset(std::ssize(note))));
    return await_verdict(member, waiter, [&] { return parts_->round.out.stage(); });
  }

  [[nodiscard]] Note note(int rank) const override {
    const Post::Head& head = parts_->member.head(rank);
    return {head.body.data(), head.note_bytes};
  }

  void complete(std::span<const Recv> recvs, std::span<const Copy> copies,
                Waiter& waiter) override {
    Round& round = parts_->round;
    if (!round.in.begin(recvs, copies) || !round.out.is_done()) waiter.wait(round);
    round.out.count_traffic();
    // Just past the size of a head, the peer may not be using the ring that the two trade.
    const std::int64_t staged = round.out.staged_bytes();
    if (recvs.empty() || staged <= line_pair) claim_lines(parts_->member.next_ring(), staged);
    parts_->member.finish_call();
  }

  Verdict fold(Ballot ballot, const Fold& fold, Waiter& waiter) override {
    return parts_->folder.run(ballot, fold, waiter);
  }

  Wire& wire() override { return parts_->channels; }

  // The first member allocates the board, and the others find it by its note.
  std::unique_ptr<Transport> subgroup(std::span<const int> members, Waiter& waiter) override {
    const Membership& parent = parts_->member.membership();
    const auto place = std::ranges::find(members, facts.rank) - members.begin();
    Membership child{parent.job, {}, static_cast<int>(place), nullptr, nullptr};
    for (const int member : members) child.members.push_back(parent.members[member]);
    Address address = 0;
    if (!members.empty() && place == 0) {
      child.board_owner = parent.job->allocate(Board::bytes_for(static_cast<int>(members.size())));
      address = parent.job->expose(child.board_owner.get()).value_or(0);
    }
    try {
      agree(1, std::as_bytes(std::span(&address, 1)), {}, waiter);
    } catch (...) {
      // Others may have the address, and use the board yet. It is never freed.
      if (child.board_owner) static_cast<void>(new std::shared_ptr<void>(child.board_owner));
      throw;
    }
    complete({}, {}, waiter);
    if (members.empty()) return nullptr;
    std::memcpy(&address, note(members[0]).data(), sizeof address);
    child.id = (Digest() << child.members[0] << address).value();
    child.board = parent.job->reach(child.members[0], address);
    return std::make_unique<SharedMemory>(std::move(child), timeout);
  }

  void flush(Lane lane) noexcept override {
    lane == Lane::message ? parts_->channels.flush() : board().bell(lane).ring(Bell::all);
  }

  std::uint32_t prepare_to_sleep(Lane lane) override {
    if (lane == Lane::collective) board().seat(facts.rank).heartbeat = Trace::now();
    return board().bell(lane).prepare(facts.rank);
  }

  void sleep(Lane lane, std::uint32_t ticket, std::chrono::microseconds most) override {
    board().bell(lane).sleep(facts.rank, ticket, most);
  }

  void wake(Lane lane) noexcept override { board().bell(lane).ring(Bell::bit(facts.rank)); }

  Presence presence(int rank) override { return parts_->member.presence(rank); }

  // In a pipeline, one stopped rank holds up others, which are then seen to be waiting too.
  std::vector<int> blame(Lane lane, std::vector<int> absent) override {
    if (lane == Lane::message) return absent;
    const std::int64_t recently = Trace::now() - std::chrono::nanoseconds(5 * nap).count();
    std::vector<int> silent = absent;
    std::erase_if(silent, [&](int rank) { return board().seat(rank).heartbeat > recently; });
    return silent.empty() ? absent : silent;
  }

  void advertise(Lane lane, const char* call, Awaited* work) noexcept override {
    // A rank that gives up stays known as one that waited, for those that time out just after it.
    if (work == nullptr && std::uncaught_exceptions() > 0) return;
    const Membership& membership = parts_->member.membership();
    Activity::Wait wait{.group = membership.id};
    std::string_view(call).copy(wait.call.data(), wait.call.size() - 1);
    if (work != nullptr) {
      wait.heartbeat = Trace::now();
      work->each_absent([&](int rank) { wait.awaited[membership.members[rank]] = true; });
    }
    membership.job->activities(membership.members[facts.rank])[static_cast<std::size_t>(lane)]
        .publish(wait);
  }

  std::string activity(int rank) override {
    return describe_activity(parts_->member.membership(), rank);
  }

  [[nodiscard]] bool has_failed() const noexcept override {
    return parts_->member.first_cause() != nullptr;
  }
  [[nodiscard]] bool is_doomed(Lane lane) const noexcept override {
    return parts_->member.is_doomed(lane);
  }
  Cause abort(Lane lane, const Cause& cause) override { return parts_->member.abort(lane, cause); }
  void release() noexcept override { parts_.reset(); }

 private:
  struct Parts {
    Parts(Membership membership, Traffic& traffic)
        : member(std::move(membership)),
          round(member, traffic),
          folder(member, traffic),
          channels(member) {}

    Member member;
    Round round;
    Folder folder;
    Channels channels;
  };

  static Facts facts_of(const Membership& membership) {
    const int size = static_cast<int>(membership.members.size());
    return {membership.job->name,   membership.rank, size, membership.rank, size,
            membership.job->crowded};
  }

  [[nodiscard]] const Board& board() const { return parts_->member.board; }

  std::optional<Parts> parts_;
};

std::vector<int> whole_job(int size) {
  if (size < 1 || size > max_ranks_per_host) {
    reject("a group on one host has 1 to ", max_ranks_per_host, " ranks, not ", size);
  }
  std::vector<int> members(size);
  std::iota(members.begin(), members.end(), 0);
  return members;
}

std::vector<std::unique_ptr<Transport>> connect_locally(std::string_view name, int size,
                                                        double timeout) {
  const std::vector<int> members = whole_job(size);
  const std::shared_ptr<Job> job = make_local_job(name, size);
  const std::shared_ptr<void> board = job->allocate(Board::bytes_for(size));
  std::vector<std::unique_ptr<Transport>> transports;
  transports.reserve(members.size());
  for (const int rank : members) {
    transports.push_back(std::make_unique<SharedMemory>(
        Membership{job, members, rank, static_cast<std::byte*>(board.get()),
                   rank == 0 ? board : nullptr},
        timeout));
  }
  return transports;
}

}  // namespace

std::vector<std::unique_ptr<Transport>> connect_threads(int size, double timeout) {
  return connect_locally("threads", size, timeout);
}

std::unique_ptr<Transport> connect_process(std::string_view name, int rank, int size,
                                           double timeout) {
  if (size == 1) return std::move(connect_locally("shm", 1, timeout)[0]);
  std::vector<int> members = whole_job(size);
  std::unique_ptr<Transport> transport;
  meet(name, rank, size, Board::bytes_for(size), timeout, [&](Meeting meeting) {
    const std::shared_ptr<Job> job = make_process_job(std::move(meeting.heaps), meeting.crowded);
    transport = std::make_unique<SharedMemory>(
        Membership{job, std::move(members), rank, job->reach(0, meeting.board),
                   std::move(meeting.board_owner)},
        timeout);
  });
  return transport;
}

}  // namespace shardwise::transport::shm
