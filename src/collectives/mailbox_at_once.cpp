// The short way for a small message on one host, which needs none of the mailbox's queues.
#include <algorithm>

#include "collectives/mailbox.hpp"
#include "core/dtypes.hpp"

namespace shardwise::detail {
namespace {

// About as long as the largest such message takes to come.
constexpr int most_looks = 256;

}  // namespace

bool Mailbox::send_at_once(const View& x, int to, int tag) {
  const std::int64_t head = head_bytes(x.ndim()), bytes = x.nbytes();
  if (!has_short_way_ || !sends_.empty() || to == rank_ || bytes > eager_bytes_if_pullable ||
      head + bytes > wire_.max_eager_bytes() || !x.dtype().label().empty()) {
    return false;
  }
  std::byte* const at = wire_.reserve(to, head + bytes);
  if (at == nullptr) return false;
  write_head(at, x, Message::Way::eager, tag, next_id_++);
  kernels::pack(at + head, Region(x), 0, bytes);
  wire_.commit(to);
  traffic_.sent += bytes;
  traffic_.staged += bytes;
  return true;
}

bool Mailbox::recv_at_once(int source, const RecvOptions& options) {
  const Output& out = options.out;
  if (!has_short_way_ || !out || out.nbytes() > eager_bytes_if_pullable || source == any_source ||
      source == rank_ || !sends_.empty() || !recvs_.empty() || !active_.empty() ||
      !unmatched_.empty() || !labels_[source].empty()) {
    return false;
  }
  const Region into(out);
  const std::int64_t head = head_bytes(out.ndim());
  std::span<const std::byte> bytes = wire_.peek(source);
  for (int looks = transport_.facts.crowded ? 0 : most_looks; looks > 0 && bytes.empty(); --looks) {
    bytes = wire_.peek(source);
  }
  if (std::ssize(bytes) != head + into.bytes) return false;
  Packet packet{};
  std::memcpy(&packet, bytes.data(), sizeof packet);
  const auto* const extents = reinterpret_cast<const std::int64_t*>(bytes.data() + sizeof packet);
  if (packet.kind != Packet::Kind::head || packet.way != Message::Way::eager ||
      packet.tag != options.tag || packet.ndim != out.ndim() ||
      dtype_from_code(packet.code, packet.itemsize) != out.dtype() ||
      !std::ranges::equal(out.shape(), std::span(extents, packet.ndim))) {
    return false;
  }
  kernels::unpack(into, 0, bytes.data() + head, into.bytes);
  wire_.pop(source);
  if (options.envelope != nullptr) *options.envelope = {source, options.tag};
  traffic_.received += into.bytes;
  return true;
}

}  // namespace shardwise::detail
