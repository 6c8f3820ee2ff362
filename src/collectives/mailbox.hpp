// Messages over a Wire: framing, matching by source and tag, and flow control.
//
// A message opens with a head, which has its dtype and shape. A small one's data follows at once,
// and is buffered if no recv wants it yet. A large one waits for its recv, which then either pulls
// the data from the sender's array and answers "taken", or answers "go" for it to be streamed.
// A recv that pulls may first ask an idle sender to "help" by writing the second half itself.
#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "shardwise/options.hpp"
#include "transport/waiter.hpp"

namespace shardwise::detail {

/// A pull or a push goes in steps, so that a failure is noticed.
inline constexpr std::int64_t pull_step_bytes = std::int64_t{256} << 10;

/// A send, a recv, or both. It stays where it is until it is done.
struct Transfer {
  enum class Sending : std::uint8_t { done, queued, announced, helping, streaming, delivering };

  int tag = 0;

  const View* x = nullptr;
  int to = 0;
  Sending sending = Sending::done;
  bool blocks = false;  // Its caller waits for it.
  Region data;
  Region receivers;  // While helping: the handle of the receiver's array.
  std::uint32_t id = 0;
  std::int64_t sent = 0;  // Of the label until the head is out, and then of the data.

  const RecvOptions* options = nullptr;
  int source = any_source;
  bool receiving = false;
  Array result;
  std::exception_ptr misfit;

  unsigned paths = 0;  // For the trace.

  [[nodiscard]] bool done() const { return sending == Sending::done && !receiving; }
};

/// Not thread-safe.
class Mailbox {
 public:
  explicit Mailbox(transport::Transport& transport);

  /// These do all of a small, checked send or recv if they can, and otherwise nothing.
  bool send_at_once(const View& x, int to, int tag);
  bool recv_at_once(int source, const RecvOptions& options);

  /// Takes on a transfer whose arguments are checked.
  void post(Transfer& transfer);
  /// Moves each transfer by a packet or so. Returns whether anything moved.
  bool advance();

  /// Names the ranks that a transfer waits for.
  void each_absent(const Transfer& transfer, const transport::RankVisitor& visit);
  /// After the transport's abort: forgets all transfers, whose arrays are then safe to free.
  void abandon() noexcept;

 private:
  struct Packet;

  /// One whose head has arrived.
  struct Message {
    enum class Way : std::uint8_t { eager, streamed, pulled, assisted };

    [[nodiscard]] bool is_pulled() const { return way >= Way::pulled; }

    int source = 0, tag = 0;
    std::uint32_t id = 0;
    Way way = Way::eager;
    DType dtype;
    Shape shape;
    std::int64_t bytes = 0, received = 0;
    Region handle, into;
    Array buffer;  // Of an eager message that came before its recv.
    Transfer* taker = nullptr;
    bool owes_answer = false;
    std::int64_t helped_bytes = 0;  // At the end: those that the sender was asked to write.
    bool was_helped = false;
  };

  // Up to here a message doesn't wait for its recv. Asking first costs a round trip, which pays
  // sooner if the recv can then take the data in one pass.
  static constexpr std::int64_t eager_bytes = 65536, eager_bytes_if_pullable = 8192;

  static std::int64_t head_bytes(int ndim);
  static void write_head(std::byte* at, const View& x, Message::Way way, int tag, std::uint32_t id);

  // Sending.
  /// False while the wire has no room.
  bool emit(int to, const Packet& packet, std::span<const std::byte> rest = {});
  bool push(Transfer& transfer);
  bool push_label(Transfer& transfer);
  bool push_head(Transfer& transfer);
  bool push_data(Transfer& transfer);
  bool finish_sending(Transfer& transfer);
  bool help(Transfer& transfer);
  void on_answer(int from, const Packet& packet, std::span<const std::byte> rest);

  // Receiving.
  bool drain(int from);
  bool drain_wanted(bool all);
  void on_head(int from, const Packet& packet, std::span<const std::byte> rest);
  void on_data(int from, const Packet& packet, std::span<const std::byte> data);
  void keep_unmatched(Message& message);
  bool match(Transfer& transfer, Message& message);
  void ask_for_help(Message& message);
  bool pull(Message& message);
  bool serve(Message& message);
  bool deliver(Message& message);

  transport::Transport& transport_;
  transport::Traffic& traffic_;
  transport::Wire& wire_;
  const int rank_, size_;
  // A network's packets need further calls to arrive.
  const bool has_short_way_ = wire_.path() == transport::staged_path;

  std::vector<Transfer*> sends_, recvs_;  // In the order posted; recvs until they are matched.
  std::deque<Message*> unmatched_;
  std::vector<Message*> active_;  // Arriving, or matched and not yet delivered.
  std::vector<Message*> spare_;
  std::vector<std::unique_ptr<Message>> messages_;
  std::vector<std::string> labels_;  // By source: of the head that comes next.
  std::vector<std::uint64_t>
      held_up_;  // By destination: the last pass in which a head had to wait.
  std::uint64_t pass_ = 0;
  std::uint32_t next_id_ = 0;
  std::int64_t unmatched_bytes_ = 0;
  int next_source_ = 0;
};

/// The start of every packet.
struct Mailbox::Packet {
  enum class Kind : std::uint8_t { label, head, data, go, taken, help, helped };

  Kind kind;
  Message::Way way = {};
  DType::Code code = {};
  std::uint8_t ndim = 0;
  std::uint32_t itemsize = 0;
  int tag = 0;
  std::uint32_t id = 0;

  /// In a data packet, so that the data starts on a cache line.
  static constexpr std::int64_t data_offset = 64;
};

}  // namespace shardwise::detail
