// What a network must offer: tagged messages between ranks, without blocking. MPI implements it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace shardwise::transport::net {

/// Messages of one source and tag arrive in order, and are at most a few MiB. Any thread may call.
/// Errors throw ResourceError.
class Link {
 public:
  using Request = std::uint64_t;
  static constexpr int any_peer = -1;

  struct Arrival {
    int source;
    std::int64_t bytes;
  };

  virtual ~Link() = default;

  [[nodiscard]] virtual int max_tag() const = 0;
  /// Whether library threads may use it while the program's own threads run.
  [[nodiscard]] virtual bool allows_threads() const = 0;

  virtual Request send(int to, int tag, std::span<const std::byte> data) = 0;
  /// The message may be shorter than the buffer.
  virtual Request recv(int from, int tag, std::span<std::byte> buffer) = 0;
  /// True once, when the buffer is free. It also moves all other messages along.
  virtual bool test(Request request) = 0;
  /// Withdraws a recv if no message has matched it. Either way it must still be tested.
  virtual void cancel(Request request) = 0;
  /// A message that no recv has matched.
  virtual std::optional<Arrival> probe(int from, int tag) = 0;

  /// A group has failed, so the job must end with this cause rather than in good order.
  virtual void doom(const std::string& cause) = 0;
  /// Ends all ranks at once, for when the network holds on to a failed call's arrays.
  [[noreturn]] virtual void end_job() = 0;
};

}  // namespace shardwise::transport::net
