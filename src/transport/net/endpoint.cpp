#include "transport/net/endpoint.hpp"

#include <thread>

#include "core/text.hpp"

namespace shardwise::transport::net {
namespace {

/// Then the ranks that the cause names, and its message. It is short enough to be sent eagerly.
struct NoticeHead {
  int number;
  Cause::Kind kind;
  std::uint16_t ranks;
  std::int64_t vote;
};

// In place of a vote: the rank has not left, and its message says what it waits for.
constexpr std::int64_t still_here = -1;

constexpr std::size_t max_named_ranks = 256, max_message_bytes = 2048;
constexpr std::size_t max_notice_bytes =
    sizeof(NoticeHead) + max_named_ranks * sizeof(int) + max_message_bytes;

std::shared_ptr<std::string> write_notice(int number, const Cause& cause, std::int64_t vote) {
  const auto ranks = std::span(cause.ranks).first(std::min(cause.ranks.size(), max_named_ranks));
  const NoticeHead head{number, cause.kind, static_cast<std::uint16_t>(ranks.size()), vote};
  auto notice = std::make_shared<std::string>(reinterpret_cast<const char*>(&head), sizeof head);
  for (const int rank : ranks) notice->append(reinterpret_cast<const char*>(&rank), sizeof rank);
  notice->append(cause.message, 0, max_message_bytes);
  return notice;
}

}  // namespace

int Endpoint::enrol(std::shared_ptr<News>& news) {
  const std::scoped_lock lock(mutex_);
  if (next_number_ >= link_->max_tag() / 3 - 1) {
    throw ResourceError(
        cat("this MPI's tags allow a rank to join ", next_number_, " groups in all"));
  }
  news_[next_number_] = news = std::make_shared<News>();
  read_notices();  // Only now, since a rank may have left the first group before this one joins it.
  return next_number_++;
}

void Endpoint::forget(int number) {
  const std::scoped_lock lock(mutex_);
  news_.erase(number);
}

void Endpoint::adopt(Link::Request request, std::shared_ptr<void> buffer) {
  const std::scoped_lock lock(mutex_);
  adopted_.emplace_back(request, std::move(buffer));
}

void Endpoint::tidy() {
  const std::scoped_lock lock(mutex_);
  adopted_.remove_if([&](const auto& pending) { return link_->test(pending.first); });
}

void Endpoint::read_notices() {
  tidy();
  while (const auto arrival = link_->probe(Link::any_peer, notice_tag)) {
    std::array<std::byte, max_notice_bytes> room;
    const auto notice = std::span(room).first(arrival->bytes);
    const Link::Request request = link_->recv(arrival->source, notice_tag, notice);
    while (!link_->test(request)) std::this_thread::yield();
    file_notice(arrival->source, notice);
  }
}

void Endpoint::file_notice(int source, std::span<const std::byte> notice) {
  NoticeHead head{};
  std::memcpy(&head, notice.data(), sizeof head);
  const auto found = news_.find(head.number);
  if (found == news_.end()) return;
  News& news = *found->second;
  const auto text = notice.subspan(sizeof head + head.ranks * sizeof(int));
  const std::string message(reinterpret_cast<const char*>(text.data()), text.size());
  if (head.vote == still_here) {
    news.waiting[source] = message;
    if (message.empty()) news.waiting.erase(source);
    return;
  }
  news.left.emplace(source, std::chrono::steady_clock::now());
  if (head.kind == Cause::Kind::closed || news.cause) return;
  Cause cause{head.kind, std::vector<int>(head.ranks), message};
  for (std::size_t i = 0; i < head.ranks; ++i)
    std::memcpy(&cause.ranks[i], notice.data() + sizeof head + i * sizeof(int), sizeof(int));

  news.cause = std::move(cause);
  news.cause_vote = head.vote;
  news.has_cause = true;
}

void Endpoint::announce(std::span<const Peer> peers, const Cause& cause, std::int64_t vote) {
  for (const Peer peer : peers) {
    const auto notice = write_notice(peer.number, cause, vote);
    adopt(link_->send(peer.address, notice_tag, std::as_bytes(std::span(*notice))), notice);
  }
}

void Endpoint::advertise(std::span<const Peer> peers, const std::string& doing) {
  announce(peers, {.message = doing}, still_here);
}

void Endpoint::depart() {
  const std::scoped_lock lock(audience_mutex);
  for (const auto& [number, audience] : audiences) announce(audience(), Cause(), 0);
  departed_ = true;
}

}  // namespace shardwise::transport::net
