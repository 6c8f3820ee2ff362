// One rank's end of a network, shared by a group and all that are split from it.
#pragma once

#include <chrono>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <vector>

#include "core/system.hpp"
#include "transport/net/link.hpp"
#include "transport/transport.hpp"

namespace shardwise::transport::net {

/// Each group has a number on each of its ranks, which others send to. So the ranks needn't agree
/// on one, and a closed group's stray messages match nothing.
struct Peer {
  int address;  ///< On the link.
  int number;
};

enum class Channel : std::uint8_t { votes, data, packets };
inline constexpr int notice_tag = 0;

constexpr int tag_of(int number, Channel channel) {
  return 1 + 3 * number + static_cast<int>(channel);
}

/// What the other ranks of a group have said about leaving it, or about a long wait.
struct News {
  std::map<int, std::chrono::steady_clock::time_point> left;  ///< By address.
  std::map<int, std::string> waiting;  ///< By address: what a rank that waits is doing.
  std::optional<Cause> cause;
  std::int64_t cause_vote = 0;  ///< The first vote that the cause's rank will not serve.
  std::atomic<bool> has_cause = false;
};

class Endpoint {
 public:
  /// Makes the transport of a group that lies on one host: name, rank, size and timeout.
  using ConnectLocally =
      std::function<std::unique_ptr<Transport>(std::string_view, int, int, double)>;

  struct Facts {
    int address;
    std::vector<int> hosts;  ///< By address: equal for ranks of one host.
    std::string job;         ///< The same on all ranks, and unlike any other job's.
    bool crowded;
    ConnectLocally connect_locally;  ///< If unset, every group uses the network.
  };

  Endpoint(std::unique_ptr<Link> given, Facts known)
      : facts(std::move(known)), link_(std::move(given)) {}

  const Facts facts;
  [[nodiscard]] Link& link() const { return *link_; }

  /// A number for a new group, whose news is kept from now until `forget`.
  int enrol(std::shared_ptr<News>& news);
  void forget(int number);

  /// Reads the notices that have come, and then calls `look` on a group's news under the lock.
  template <class Look>
  auto consult(News& news, Look look) {
    const std::scoped_lock lock(mutex_);
    read_notices();
    return look(news);
  }

  /// Tells these ranks that this one has left their group, and the cause, if it has one.
  void announce(std::span<const Peer> peers, const Cause& cause, std::int64_t vote);
  /// Tells these ranks what this one is waiting for; with no text, that its wait is over.
  void advertise(std::span<const Peer> peers, const std::string& doing);
  /// Tells the ranks of every open group that this one has left.
  void depart();
  /// Frees the buffers that the link is done with.
  void tidy();
  [[nodiscard]] bool has_departed() const { return departed_; }

  /// Keeps a buffer until the link is done with it.
  void adopt(Link::Request request, std::shared_ptr<void> buffer);

  /// Of the groups that are open: who is to hear when this rank departs.
  std::map<int, std::function<std::vector<Peer>()>> audiences;
  std::mutex audience_mutex;

 private:
  void read_notices();
  void file_notice(int source, std::span<const std::byte> notice);

  std::unique_ptr<Link> link_;
  std::recursive_mutex mutex_;
  int next_number_ = 0;
  std::map<int, std::shared_ptr<News>> news_;
  std::list<std::pair<Link::Request, std::shared_ptr<void>>> adopted_;
  std::atomic<bool> departed_ = false;
};

/// The transport of all of the link's ranks. Every rank makes its endpoint's first group this way.
std::unique_ptr<Transport> connect_all(const std::shared_ptr<Endpoint>& endpoint, double timeout);

}  // namespace shardwise::transport::net
