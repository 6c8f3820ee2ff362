// The seam. Collectives decide which slice goes to whom; a transport decides how it gets there.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "core/region.hpp"
#include "kernels/combine.hpp"
#include "transport/cause.hpp"
#include "transport/trace.hpp"

namespace shardwise::transport {

class Awaited;
class Waiter;

/// Independent of each other. One thread at a time drives each.
enum class Lane : std::uint8_t { collective, message };

/// A digest of all that must be alike on every rank, or `refusal` if this rank's arguments are bad.
using Ballot = std::uint64_t;
inline constexpr Ballot refusal = 0;

/// The same on every rank.
enum class Verdict : std::uint8_t { agreed, refused, mismatch };

/// What a rank tells all others with its ballot: a few extents, or an explanation.
using Note = std::span<const std::byte>;
inline constexpr std::size_t max_note_bytes = 256;

/// As a destination: all other ranks. Such a Send is the only one of its round.
inline constexpr int everyone = -1;

/// In a round, a pair's Sends and Recvs match in order, as equally many row-major bytes; empty ones
/// don't count. Entries for one peer are adjacent. No rank sends to itself: that is a Copy.
/// Whether a rank has other data to move while it sends.
enum class Sender : bool { busy, idle };

struct Send {
  Send(int peer, const Region& region, Sender state = Sender::busy) noexcept
      : to(peer), sender(state), data(region) {}
  int to;
  Sender sender;
  Region data;
};
struct Recv {
  Recv(int peer, const Region& region) noexcept : from(peer), into(region) {}
  int from;
  Region into;
};
struct Copy {
  Copy(const Region& destination, const Region& source) noexcept
      : into(destination), data(source) {}
  Region into, data;
};

/// A reduction in the fixed tree over ranks. Every rank's `in` has one shape.
struct Fold {
  /// Who gets what.
  enum class Kind : std::uint8_t {
    all,        ///< Every rank, the whole.
    root,       ///< `root` alone.
    shares,     ///< Rank r, `shares[r]` of `axis`.
    inclusive,  ///< Rank r, the tree over ranks 0 to r.
    exclusive,  ///< Rank r, the tree over ranks 0 to r - 1. Rank 0's `out` is not written.
  };

  kernels::Reduction reduction;
  Kind kind;
  const View& in;
  const View& out;  ///< Either the same elements as `in` (not for shares), or apart from it.
  int root = 0;
  int axis = 0;
  std::span<const Range> shares = {};
};

/// A count that one thread adds to, while any may read it.
class Counter {
 public:
  void operator+=(std::int64_t n) { value_.store(get() + n, std::memory_order_relaxed); }
  [[nodiscard]] std::int64_t get() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::int64_t> value_ = 0;
};

/// As in the public Stats.
struct Traffic {
  Counter calls, sent, received, staged, direct;
  unsigned paths = 0;  ///< That the current collective has taken, for the trace.
};

/// The message lane: ordered packets between any two ranks. Nothing here waits.
class Wire {
 public:
  virtual ~Wire() = default;

  [[nodiscard]] virtual Path path() const { return staged_path; }
  /// At least 2 KiB.
  [[nodiscard]] virtual std::int64_t max_packet_bytes() const = 0;
  /// Of a packet that must not wait for its receiver.
  [[nodiscard]] virtual std::int64_t max_eager_bytes() const { return max_packet_bytes(); }
  /// Room for one packet, or null while the receiver is behind. `commit` sends it.
  virtual std::byte* reserve(int to, std::int64_t bytes) = 0;
  virtual void fill(std::byte* at, const Region& data, std::int64_t offset, std::int64_t bytes) {
    kernels::pack(at, data, offset, bytes);
  }
  virtual void commit(int to) = 0;
  /// Whether the packets sent to a rank will get there with no more calls from this one.
  virtual bool has_delivered(int /*to*/) { return true; }
  /// The oldest packet from a rank, or none. It stays until `pop`.
  virtual std::span<const std::byte> peek(int from) = 0;
  virtual void pop(int from) = 0;

  /// A handle by which the receiver can `pull` the data, if it can reach it and that pays.
  virtual std::optional<Region> expose(const Send& /*send*/) { return std::nullopt; }
  /// Copies a range of what rank `from` exposed.
  virtual void pull(int /*from*/, const Region& /*handle*/, const Region& /*into*/,
                    Range /*bytes*/) {}
  /// Copies a range of `data` into the contiguous array that rank `to` exposed as an idle sender.
  virtual void push(int /*to*/, const Region& /*handle*/, const Region& /*data*/, Range /*bytes*/) {
  }
  /// After a failure: makes sure that no pull or push of `data` can do harm any more.
  virtual void withdraw(const Region& /*data*/) noexcept {}
};

class Transport {
 public:
  struct Facts {
    std::string_view name;
    int rank, size, local_rank, local_size;
    bool crowded;                ///< This host's ranks outnumber its cores.
    int host = 0;                ///< The same on the ranks of one host, and on no others.
    bool allows_threads = true;  ///< Library threads may use it, as started calls need.
  };

  Transport(const Facts& given, double seconds) : facts(given), timeout(seconds) {}
  virtual ~Transport() = default;

  const Facts facts;
  std::atomic<double> timeout;
  std::shared_ptr<Trace> trace;  ///< Null unless tracing is on.

  Traffic& traffic(Lane lane) { return traffic_[static_cast<std::size_t>(lane)]; }

  /// Votes, by a pattern of messages that doesn't depend on the call. `sends` may set out with the
  /// vote, and must live until `complete`; without `complete`, the next vote drops them.
  virtual Verdict agree(Ballot ballot, Note note, std::span<const Send> sends, Waiter& waiter) = 0;
  /// A rank's note in the last vote, until the next one.
  [[nodiscard]] virtual Note note(int rank) const = 0;
  /// Ends an agreed round. Outputs overlap nothing. On return no peer touches this rank's arrays.
  virtual void complete(std::span<const Recv> recvs, std::span<const Copy> copies,
                        Waiter& waiter) = 0;
  /// Votes, and if all agree, reduces. The vote matches that of `agree`.
  virtual Verdict fold(Ballot ballot, const Fold& fold, Waiter& waiter) = 0;

  virtual Wire& wire() = 0;

  /// A collective. Each rank names the members of its new group in their order, or none.
  virtual std::unique_ptr<Transport> subgroup(std::span<const int> members, Waiter& waiter) = 0;

  // For the wait loop.

  /// Wakes the ranks that this lane's latest progress may have unblocked.
  virtual void flush(Lane lane) noexcept = 0;
  /// Sleeping takes two steps, with a last look between them, so that no wake-up is lost.
  virtual std::uint32_t prepare_to_sleep(Lane lane) = 0;
  virtual void sleep(Lane lane, std::uint32_t ticket, std::chrono::microseconds most) = 0;
  /// Wakes this rank's own sleepers. Any thread may call it.
  virtual void wake(Lane lane) noexcept = 0;

  enum class Presence : std::uint8_t { present, left, dead };
  [[nodiscard]] virtual Presence presence(int rank) = 0;
  /// Of the ranks that a wait lacks, or those that they in turn wait for, the ones at fault.
  [[nodiscard]] virtual std::vector<int> blame(Lane /*lane*/, std::vector<int> absent) {
    return absent;
  }

  /// Tells other ranks, for their reports of a stall, what this lane waits for; null for nothing.
  virtual void advertise(Lane /*lane*/, const char* /*call*/, Awaited* /*work*/) noexcept {}
  /// What a rank is doing, such as "is in send, waiting for rank 0"; empty if that can't be known.
  [[nodiscard]] virtual std::string activity(int /*rank*/) { return {}; }

  // Ending.

  /// Whether some rank has closed the group for a cause. Cheap enough for every call.
  [[nodiscard]] virtual bool has_failed() const noexcept = 0;
  /// Whether that dooms this lane's call. One that every rank has served can still complete.
  [[nodiscard]] virtual bool is_doomed(Lane lane) const noexcept = 0;
  /// Leaves the group, and returns its first cause: this one, or another rank's. On return, no
  /// peer can do harm to the arrays of this lane's collective.
  virtual Cause abort(Lane lane, const Cause& cause) = 0;
  /// Frees all but the facts and counts. No call is in progress, and none follows.
  virtual void release() noexcept = 0;

  /// Set by any thread to make this rank's waits give up.
  std::atomic<bool> cancelled = false;

 private:
  std::array<Traffic, 2> traffic_;
};

}  // namespace shardwise::transport
