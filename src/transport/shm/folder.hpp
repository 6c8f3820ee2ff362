// Reductions on shared memory.
//
// The input is cut into parts: one for each rank, which owns it, or a single part that every rank
// with a result combines for itself. Parts advance together in steps. In a step, a rank
//   stages its piece of each part in a slot of its ring, unless peers can read its input directly;
//   combines the ranks' pieces of its own part, into its output and those that it can reach;
//   collects the other owners' results from their slots, unless they wrote them directly.
// So between shared arrays, or threads, every byte is read once and written once.
#pragma once

#include <vector>

#include "memory/pages.hpp"
#include "transport/shm/member.hpp"
#include "transport/shm/stager.hpp"

namespace shardwise::transport::shm {

class Folder final : public Awaited {
 public:
  Folder(Member& member, Traffic& traffic);

  Verdict run(Ballot ballot, const Fold& fold, Waiter& waiter);

  Progress poll() override;
  void each_absent(const RankVisitor& visit) override;

 private:
  /// `bytes` of a region, from `offset` on.
  struct Part {
    const Region* region;
    std::int64_t offset, bytes;
  };

  /// The body of a fold's post. It shares a cache line with the vote.
  struct Status {
    Address in = -1, out = -1;                            // -1 for memory that peers can't reach.
    std::int64_t staged = 0, combined = 0, released = 0;  // Steps; read and written atomically.
  };
  using Count = std::int64_t Status::*;

  /// How this rank gets at another's data.
  struct Peer {
    std::byte* ring;
    Status* status;
    const std::byte* in;  // Null unless direct.
    std::byte* out;       // Likewise.
  };

  Verdict run_small(Waiter& waiter);
  void count_traffic(bool direct_in);

  void cut_parts(bool spreads);
  void choose_steps(bool uses_slots);
  void expose();
  [[nodiscard]] bool can_spread() const;
  [[nodiscard]] bool all_are_direct() const;
  [[nodiscard]] Address direct_input(const Status& status) const;

  void meet_peers();

  bool stage();
  bool combine();
  bool collect();
  void gather_inputs(std::int64_t at);
  void publish(Count count, std::int64_t value);

  [[nodiscard]] bool gets_result(int rank) const;
  [[nodiscard]] int contributors(int rank) const;
  [[nodiscard]] int readers() const;
  [[nodiscard]] std::int64_t piece_bytes(const Part& part, std::int64_t step) const;
  [[nodiscard]] std::byte* cell(int rank, std::int64_t step, int part) const;
  [[nodiscard]] bool has(int rank, Count count, std::int64_t value) const;

  Member& member_;
  Traffic& traffic_;
  const Fold* fold_ = nullptr;
  Region in_, out_;
  std::vector<Region> shares_;  // When they aren't ranges of `in_`.
  std::vector<Part> parts_;
  std::vector<Peer> peers_;
  std::vector<int> visited_;
  std::vector<const std::byte*> inputs_;
  std::vector<std::byte*> outputs_;
  memory::Scratch scratch_;
  Stager stager_;

  int own_ = 0;           // The part that this rank combines.
  bool spreads_ = false;  // Owners' results go to other ranks.
  bool direct_in_ = false, direct_out_ = false;
  bool collects_ = false, serves_collectors_ = false, uses_slots_ = true;
  kernels::Store store_ = kernels::Store::cached;
  std::int64_t piece_ = 0, slots_ = 0, steps_ = 0;
  Status own_status_;
  Status* posted_ = nullptr;  // Null until the vote is cast.
};

}  // namespace shardwise::transport::shm
