// The seam over a Link.
#include <sched.h>

#include <numeric>
#include <thread>

#include "core/settings.hpp"
#include "core/text.hpp"
#include "transport/net/packets.hpp"
#include "transport/net/reducer.hpp"
#include "transport/net/rounds.hpp"

namespace shardwise::transport::net {
namespace {

using Clock = std::chrono::steady_clock;

// A network has nothing to sleep on, and moves data only while it is polled. So a wait keeps
// polling for this long, and then naps between polls.
constexpr std::chrono::milliseconds polling_time{5};
constexpr std::chrono::microseconds polling_nap{250};

// On a network with several paths, a rank's last data may arrive after its notice that it has left.
constexpr std::chrono::milliseconds last_data_time{700};

// In a larger group a rank tells only those it has dealt with that it is leaving, or closing would
// connect every pair. A cause still reaches all, since each rank that fails passes it on.
constexpr int max_told_directly = 256;

class Network final : public Transport {
 public:
  Network(const std::shared_ptr<Endpoint>& endpoint, std::vector<Peer> peers, int rank,
          std::shared_ptr<News> news, double seconds)
      : Transport(facts_of(*endpoint, peers, rank), seconds),
        endpoint_(endpoint),
        news_(std::move(news)),
        number_(peers[rank].number),
        parts_(
            std::make_unique<Parts>(endpoint, std::move(peers), rank, traffic(Lane::collective))) {
    const std::scoped_lock lock(endpoint_->audience_mutex);
    endpoint_->audiences[number_] = [this] { return audience(); };
  }
  ~Network() override { release(); }

  Verdict agree(Ballot ballot, Note note, std::span<const Send> sends, Waiter& waiter) override {
    open_vote();
    const Verdict verdict = parts_->rounds.agree(ballot, note, sends, waiter);
    if (verdict != Verdict::agreed) unserved_ = vote_ + 1;
    return verdict;
  }

  [[nodiscard]] Note note(int rank) const override { return parts_->voter.note(rank); }

  void complete(std::span<const Recv> recvs, std::span<const Copy> copies,
                Waiter& waiter) override {
    parts_->rounds.complete(recvs, copies, waiter);
    unserved_ = vote_ + 1;
  }

  Verdict fold(Ballot ballot, const Fold& fold, Waiter& waiter) override {
    open_vote();
    const Verdict verdict = parts_->reducer.run(ballot, fold, waiter);
    unserved_ = vote_ + 1;
    return verdict;
  }

  Wire& wire() override { return parts_->packets; }

  std::unique_ptr<Transport> subgroup(std::span<const int> members, Waiter& waiter) override {
    std::shared_ptr<News> news;
    const int number = endpoint_->enrol(news);
    agree(1, std::as_bytes(std::span(&number, 1)), {}, waiter);
    complete({}, {}, waiter);
    std::vector<Peer> peers;
    for (const int member : members) {
      peers.push_back({parts_->circle.peers[member].address, 0});
      std::memcpy(&peers.back().number, note(member).data(), sizeof number);
    }
    if (members.empty()) endpoint_->forget(number);
    if (members.empty()) return nullptr;
    const auto rank = static_cast<int>(std::ranges::find(members, facts.rank) - members.begin());
    return connect(endpoint_, std::move(peers), rank, std::move(news), timeout);
  }

  /// On shared memory if the ranks are on one host, and that is allowed.
  static std::unique_ptr<Transport> connect(const std::shared_ptr<Endpoint>& endpoint,
                                            std::vector<Peer> peers, int rank,
                                            std::shared_ptr<News> news, double seconds) {
    const Facts found = facts_of(*endpoint, peers, rank);
    if (found.local_size < found.size || !endpoint->facts.connect_locally) {
      return std::make_unique<Network>(endpoint, std::move(peers), rank, std::move(news), seconds);
    }
    endpoint->forget(peers[rank].number);
    return endpoint->facts.connect_locally(
        cat(endpoint->facts.job, " ", peers[0].address, " ", peers[0].number), rank, found.size,
        seconds);
  }

  void flush(Lane lane) noexcept override {
    idle_since_[static_cast<std::size_t>(lane)] = Clock::now();
  }
  std::uint32_t prepare_to_sleep(Lane /*lane*/) override { return 0; }
  void sleep(Lane lane, std::uint32_t /*ticket*/, std::chrono::microseconds /*most*/) override {
    if (Clock::now() - idle_since_[static_cast<std::size_t>(lane)].load() > polling_time) {
      std::this_thread::sleep_for(polling_nap);
    } else {
      sched_yield();
    }
  }
  void wake(Lane /*lane*/) noexcept override {}

  Presence presence(int rank) override {
    return endpoint_->consult(*news_, [&](const News& news) {
      const auto left = news.left.find(parts_->circle.peers[rank].address);
      return left != news.left.end() && Clock::now() - left->second > last_data_time
                 ? Presence::left
                 : Presence::present;
    });
  }

  // Only a wait that is well on its way to a report or a timeout is worth the messages.
  void advertise(Lane lane, const char* call, Awaited* work) noexcept override {
    const auto index = static_cast<std::size_t>(lane);
    const std::chrono::duration<double> waited = Clock::now() - idle_since_[index].load();
    const bool is_long = waited.count() > std::min(timeout.load(), settings::stall_report()) / 4;
    if (work != nullptr && !is_long) return;
    const bool is_over = work == nullptr;
    // A rank that gives up stays known as one that waited, until its cause arrives.
    if (is_over && std::uncaught_exceptions() > 0) return;
    if (advertised_[index].exchange(!is_over) != is_over) return;
    try {
      endpoint_->advertise(
          audience(),
          is_over ? "" : cat("is in ", call, ", waiting for ", name_ranks(absent_ranks(*work))));
    } catch (const Error& error) {
      endpoint_->link().doom(error.what());
    }
  }

  std::string activity(int rank) override {
    return endpoint_->consult(*news_, [&](const News& news) {
      const auto found = news.waiting.find(parts_->circle.peers[rank].address);
      return found != news.waiting.end() ? found->second : std::string();
    });
  }

  // A vote passes from rank to rank, so those that this one lacks may only be waiting themselves.
  std::vector<int> blame(Lane lane, std::vector<int> absent) override {
    if (lane == Lane::message || !parts_->voter.is_voting() || facts.size > max_told_directly)
      return absent;
    const bool is_relayed =
        std::ranges::any_of(absent, [&](int rank) { return !activity(rank).empty(); });
    std::vector<int> silent;
    for (int rank = 0; is_relayed && rank < facts.size; ++rank) {
      if (rank != facts.rank && activity(rank).empty()) silent.push_back(rank);
    }
    return silent.empty() ? absent : silent;
  }

  [[nodiscard]] bool has_failed() const noexcept override {
    return news_->has_cause || endpoint_->has_departed();
  }
  [[nodiscard]] bool is_doomed(Lane lane) const noexcept override {
    return endpoint_->has_departed() ||
           (news_->has_cause && (lane == Lane::message || vote_ >= news_->cause_vote));
  }

  Cause abort(Lane lane, const Cause& given) override {
    if (endpoint_->has_departed()) return given;
    Cause cause = first_cause(given);
    if (cause.kind != Cause::Kind::closed) endpoint_->link().doom(cause.message);
    leave(cause);
    if (lane == Lane::collective && !parts_->circle.recall()) in_use_ = true;
    return cause;
  }

  void release() noexcept override {
    if (!parts_) return;
    leave(Cause());
    endpoint_->forget(number_);
    if (in_use_) static_cast<void>(parts_.release());  // The network may yet touch its buffers.
    parts_.reset();
  }

 private:
  struct Parts {
    Parts(std::shared_ptr<Endpoint> endpoint, std::vector<Peer> peers, int rank, Traffic& traffic)
        : circle(std::move(endpoint), std::move(peers), rank),
          voter(circle),
          rounds(circle, voter, traffic),
          reducer(circle, voter, traffic),
          packets(circle) {}

    Circle circle;
    Voter voter;
    Rounds rounds;
    Reducer reducer;
    Packets packets;
  };

  static Facts facts_of(const Endpoint& endpoint, std::span<const Peer> peers, int rank) {
    const int host = endpoint.facts.hosts[endpoint.facts.address];
    const auto count_here = [&](std::span<const Peer> some) {
      return static_cast<int>(std::ranges::count(
          some, host, [&](Peer peer) { return endpoint.facts.hosts[peer.address]; }));
    };
    return {"mpi",
            rank,
            static_cast<int>(peers.size()),
            count_here(peers.first(rank)),
            count_here(peers),
            endpoint.facts.crowded,
            host,
            endpoint.link().allows_threads()};
  }

  void open_vote() { unserved_ = ++vote_; }

  // Another rank's, if one has arrived. The link's own errors must not hide this rank's.
  Cause first_cause(const Cause& own) {
    try {
      return endpoint_->consult(*news_, [&](const News& news) { return news.cause.value_or(own); });
    } catch (const Error&) {
      return own;
    }
  }

  [[nodiscard]] std::vector<Peer> audience() const {
    const std::vector<int> partners = parts_->voter.partners();
    std::vector<Peer> peers;
    for (int rank = 0; rank < facts.size; ++rank) {
      const bool is_told = facts.size <= max_told_directly || parts_->packets.has_contacted(rank) ||
                           std::ranges::count(partners, rank) > 0;
      if (is_told && rank != facts.rank) peers.push_back(parts_->circle.peers[rank]);
    }
    return peers;
  }

  void leave(const Cause& cause) noexcept {
    const std::scoped_lock lock(endpoint_->audience_mutex);
    if (endpoint_->audiences.erase(number_) == 0 || endpoint_->has_departed()) return;
    try {
      endpoint_->announce(audience(), cause, unserved_);
    } catch (const Error& error) {
      endpoint_->link().doom(error.what());
    }
  }

  std::shared_ptr<Endpoint> endpoint_;
  std::shared_ptr<News> news_;
  int number_;
  std::unique_ptr<Parts> parts_;
  std::int64_t vote_ = 0;
  std::atomic<std::int64_t> unserved_ = 1;
  std::array<std::atomic<Clock::time_point>, 2> idle_since_;
  std::array<std::atomic<bool>, 2> advertised_{};
  bool in_use_ = false;
};

}  // namespace

std::unique_ptr<Transport> connect_all(const std::shared_ptr<Endpoint>& endpoint, double timeout) {
  std::shared_ptr<News> news;
  const int number = endpoint->enrol(news);
  std::vector<Peer> peers(endpoint->facts.hosts.size());
  for (int address = 0; address < std::ssize(peers); ++address) peers[address] = {address, number};
  return Network::connect(endpoint, std::move(peers), endpoint->facts.address, std::move(news),
                          timeout);
}

}  // namespace shardwise::transport::net
