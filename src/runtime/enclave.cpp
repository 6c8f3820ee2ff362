#include "runtime/enclave.hpp"

namespace shardwise::transport {
namespace {

class Enclave final : public Transport {
 public:
  Enclave(std::unique_ptr<Transport> local, std::shared_ptr<net::Endpoint> endpoint)
      : Transport(local->facts, local->timeout),
        local_(std::move(local)),
        endpoint_(std::move(endpoint)) {
    const std::scoped_lock lock(endpoint_->audience_mutex);
    endpoint_->audiences[key_] = [this] {
      local_->abort(Lane::message, Cause());
      return std::vector<net::Peer>();  // They see it in shared memory, and need no notice.
    };
  }
  ~Enclave() override { forget(); }

  Verdict agree(Ballot ballot, Note note, std::span<const Send> sends, Waiter& waiter) override {
    const Tally tally(*this);
    return local_->agree(ballot, note, sends, waiter);
  }
  [[nodiscard]] Note note(int rank) const override { return local_->note(rank); }
  void complete(std::span<const Recv> recvs, std::span<const Copy> copies,
                Waiter& waiter) override {
    const Tally tally(*this);
    local_->complete(recvs, copies, waiter);
  }
  Verdict fold(Ballot ballot, const Fold& fold, Waiter& waiter) override {
    const Tally tally(*this);
    return local_->fold(ballot, fold, waiter);
  }
  Wire& wire() override { return local_->wire(); }

  std::unique_ptr<Transport> subgroup(std::span<const int> members, Waiter& waiter) override {
    local_->timeout = timeout.load();
    auto child = local_->subgroup(members, waiter);
    return child ? runtime::make_enclave(std::move(child), endpoint_) : nullptr;
  }

  void flush(Lane lane) noexcept override { local_->flush(lane); }
  std::uint32_t prepare_to_sleep(Lane lane) override { return local_->prepare_to_sleep(lane); }
  void sleep(Lane lane, std::uint32_t ticket, std::chrono::microseconds most) override {
    local_->sleep(lane, ticket, most);
  }
  void wake(Lane lane) noexcept override { local_->wake(lane); }
  Presence presence(int rank) override { return local_->presence(rank); }
  std::vector<int> blame(Lane lane, std::vector<int> absent) override {
    return local_->blame(lane, std::move(absent));
  }
  void advertise(Lane lane, const char* call, Awaited* work) noexcept override {
    local_->advertise(lane, call, work);
  }
  std::string activity(int rank) override { return local_->activity(rank); }

  [[nodiscard]] bool has_failed() const noexcept override {
    return local_->has_failed() || endpoint_->has_departed();
  }
  [[nodiscard]] bool is_doomed(Lane lane) const noexcept override {
    return local_->is_doomed(lane) || endpoint_->has_departed();
  }
  Cause abort(Lane lane, const Cause& given) override {
    Cause cause = local_->abort(lane, given);
    if (cause.kind != Cause::Kind::closed) endpoint_->link().doom(cause.message);
    return cause;
  }
  void release() noexcept override {
    forget();
    local_->release();
  }

 private:
  /// Passes on what the inner transport has counted in a collective, however that ends.
  struct Tally {
    explicit Tally(Enclave& enclave)
        : outer(enclave.traffic(Lane::collective)),
          inner(enclave.local_->traffic(Lane::collective)) {}
    Tally(const Tally&) = delete;
    Tally& operator=(const Tally&) = delete;
    ~Tally() {
      for (const auto counter :
           {&Traffic::sent, &Traffic::received, &Traffic::staged, &Traffic::direct}) {
        const std::int64_t counted = (inner.*counter).get();
        outer.*counter += counted;
        inner.*counter += -counted;
      }
      outer.paths |= std::exchange(inner.paths, 0);
    }

    Traffic &outer, &inner;
  };

  void forget() {
    const std::scoped_lock lock(endpoint_->audience_mutex);
    endpoint_->audiences.erase(key_);
  }

  static inline std::atomic<int> last_key = 0;

  std::unique_ptr<Transport> local_;
  std::shared_ptr<net::Endpoint> endpoint_;
  int key_ = --last_key;  // Negative, unlike the numbers of the network's groups.
};

}  // namespace
}  // namespace shardwise::transport

namespace shardwise::runtime {

std::unique_ptr<transport::Transport> make_enclave(
    std::unique_ptr<transport::Transport> local,
    std::shared_ptr<transport::net::Endpoint> endpoint) {
  return std::make_unique<transport::Enclave>(std::move(local), std::move(endpoint));
}

}  // namespace shardwise::runtime
