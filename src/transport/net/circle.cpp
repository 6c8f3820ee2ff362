#include "transport/net/circle.hpp"

#include <thread>

namespace shardwise::transport::net {
namespace {

// A live peer finishes a message that has begun well within this.
constexpr std::chrono::seconds recall_time{1};

}  // namespace

void Circle::send(int to, Channel channel, std::span<const std::byte> data, Memory memory) {
  flights_.push_back(
      {link().send(peers[to].address, tag_to(to, channel), data), to, false, memory});
}

void Circle::recv(int from, Channel channel, std::span<std::byte> buffer, Memory memory) {
  flights_.push_back(
      {link().recv(peers[from].address, tag_to(rank, channel), buffer), from, true, memory});
}

Progress Circle::poll() {
  bool moved = false;
  for (std::size_t i = 0; i < flights_.size();) {
    if (!link().test(flights_[i].request)) {
      ++i;
      continue;
    }
    flights_[i] = flights_.back();
    flights_.pop_back();
    moved = true;
  }
  return progress(flights_.empty(), moved);
}

void Circle::each_absent(const RankVisitor& visit) {
  for (const Flight& flight : flights_) visit(flight.peer);
}

bool Circle::recall() {
  for (const Flight& flight : flights_) {
    if (flight.receives) link().cancel(flight.request);
  }
  const auto holds_arrays = [&] {
    return std::ranges::find(flights_, Memory::callers, &Flight::memory) != flights_.end();
  };
  const auto end = std::chrono::steady_clock::now() + recall_time;
  while (poll() != Progress::done && holds_arrays()) {
    if (std::chrono::steady_clock::now() > end) link().end_job();
    std::this_thread::yield();
  }
  return std::exchange(flights_, {}).empty();
}

}  // namespace shardwise::transport::net
