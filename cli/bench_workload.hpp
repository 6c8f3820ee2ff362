// One call at one size: its arrays, and the result that it must give.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "bench_race.hpp"
#include "shardwise/error.hpp"
#include "shardwise/group.hpp"

namespace shardwise::bench {

/// Reductions sum, and the root is rank 0. In `send` each even rank sends to the next rank; in
/// `sendrecv` every rank does, round a ring.
enum class Call : std::uint8_t {
  all_reduce,
  reduce,
  scan,
  reduce_scatter,
  broadcast,
  scatter,
  gather,
  all_gather,
  all_to_all,
  send,
  sendrecv,
  barrier,
};

/// In the order of `Call`.
inline constexpr std::array<std::string_view, 12> call_names = {
    "all_reduce", "reduce",     "scan",       "reduce_scatter", "broadcast", "scatter",
    "gather",     "all_gather", "all_to_all", "send",           "sendrecv",  "barrier"};

[[nodiscard]] std::string_view name_of(Call call);
/// Throws ArgumentError on an unknown name.
[[nodiscard]] inline Call call_from_name(std::string_view name) {
  const auto* found = std::find(call_names.begin(), call_names.end(), name);
  if (found != call_names.end()) return static_cast<Call>(found - call_names.begin());
  std::string message = "unknown call '" + std::string(name) + "'; the calls are:";
  for (const std::string_view known : call_names) message.append(" ").append(known);
  throw ArgumentError(message);
}

enum class Memory : std::uint8_t { ordinary, shared };

[[nodiscard]] std::string_view name_of(Memory memory);

/// Resident room for any workload of up to `bytes`. Ordinary memory is page-aligned, since some
/// offsets between two buffers slow `memcpy`, and with it MPI.
struct Buffers {
  Buffers(const Group& group, Memory kind, std::int64_t bytes);

  Memory memory;
  Array input;
  Array output;
};

struct Workload {
  Call call = Call::all_reduce;
  DType dtype = DType::float32;
  /// Of the whole array: the output of a gather or an all_gather, and otherwise the input.
  std::int64_t bytes = 0;
};

/// This rank's arrays in a workload. One that the rank does not use has no elements.
struct Operands {
  MutableView input;
  MutableView output;
};

[[nodiscard]] Operands operands_of(const Group& group, const Workload& workload,
                                   const Buffers& buffers);

/// Makes this rank's part of the call, through the public interface.
Array invoke(const Group& group, Call call, const View& x, const MutableView& out);

/// A contender that does the workload by `call`, on `operands_of` it. It borrows the buffers.
[[nodiscard]] Contender make_contender(const Group& group, const Workload& workload,
                                       const Buffers& buffers, std::string_view name,
                                       std::function<void()> call);

/// Shardwise, through its public interface with `out`.
[[nodiscard]] Contender shardwise_contender(const Group& group, const Workload& workload,
                                            const Buffers& buffers);

}  // namespace shardwise::bench
