#include "collectives/messenger.hpp"

#include "collectives/detour.hpp"
#include "collectives/place.hpp"
#include "core/checks.hpp"
#include "core/overlap.hpp"
#include "transport/waiter.hpp"

namespace shardwise::detail {
namespace {

using transport::Lane;

bool overwrites_input(const Errand& errand) {
  return errand.x != nullptr && errand.options != nullptr &&
         may_overlap(errand.options->out, *errand.x);
}

}  // namespace

/// Records a transfer in the trace, if there is one, when it ends.
class TracedTransfer {
 public:
  TracedTransfer(transport::Transport& transport, const char* call, const Transfer& transfer)
      : transport_(transport), call_(call), transfer_(transfer) {
    if (!transport.trace) return;
    begin_ = transport::Trace::now();
    waited_ = transport::Trace::waited();
  }
  ~TracedTransfer() {
    if (begin_ == 0) return;
    const bool received = transfer_.result && !transfer_.receiving;
    transport_.trace->record({call_, begin_, blocks ? transport::Trace::waited() - waited_ : 0,
                              transfer_.data.bytes, received ? transfer_.result.nbytes() : 0,
                              transfer_.paths, transport_.facts.size,
                              !transfer_.done() || transfer_.misfit});
  }
  TracedTransfer(const TracedTransfer&) = delete;
  TracedTransfer& operator=(const TracedTransfer&) = delete;

  bool blocks = true;

 private:
  transport::Transport& transport_;
  const char* call_;
  const Transfer& transfer_;
  std::int64_t begin_ = 0, waited_ = 0;
};

struct Messenger::Started final : Task {
  Started(Messenger& owner, const char* name) : messenger(owner), call(name) {}

  void help() override {
    if (done()) return;
    const Gate::Pass pass(messenger.gate_, Lane::message);
    messenger.await(call, &transfer);
  }

  Messenger& messenger;
  const char* call;
  std::optional<Detour> detour;
  Input x;
  RecvOptions options;
  Transfer transfer;
  std::optional<TracedTransfer> traced;

  void end(Array result, std::exception_ptr error) {
    traced.reset();
    try {
      if (detour && !error) result = detour->arrive(result);
    } catch (const Error&) {
      error = std::current_exception();
    }
    finish(std::move(result), std::move(error));
  }
};

/// Waits for one transfer, or if none is given, for all started ones.
struct Messenger::Watch final : transport::Awaited {
  Watch(Messenger& owner, const Transfer* watched) : messenger(owner), transfer(watched) {}

  transport::Progress poll() override {
    const std::scoped_lock lock(messenger.mutex_);
    if (is_done()) return transport::Progress::done;
    if (messenger.abandoned_) throw transport::Abandoned();
    const bool moved = messenger.mailbox_.advance();
    messenger.sweep();
    return transport::progress(is_done(), moved);
  }

  void each_absent(const transport::RankVisitor& visit) override {
    const std::scoped_lock lock(messenger.mutex_);
    if (transfer != nullptr) return messenger.mailbox_.each_absent(*transfer, visit);
    for (const auto& each : messenger.started_)
      messenger.mailbox_.each_absent(each->transfer, visit);
  }

  [[nodiscard]] bool is_done() const {
    return transfer != nullptr ? transfer->done() : messenger.started_.empty();
  }

  Messenger& messenger;
  const Transfer* transfer;
};

void Messenger::check(const Errand& errand) const {
  const auto& facts = gate_.transport().facts;
  try {
    if (errand.tag < 0) reject("tag ", errand.tag, " is negative");
    const std::optional<Device> unbound;
    Place place(unbound);
    place.stream = errand.stream;
    if (errand.x != nullptr) {
      place.read(*errand.x, "x");
      require_rank(errand.to, facts.size, "destination");
    }
    if (errand.options != nullptr && errand.options->out) place.write(errand.options->out);
    if (errand.source != any_source) require_rank(errand.source, facts.size, "source");
  } catch (const ArgumentError& error) {
    reject(errand.call, " on rank ", facts.rank, ": ", error.what());
  }
}

// With the mutex held.
void Messenger::post(const Errand& errand, const View* x, Transfer& transfer) {
  if (abandoned_) throw transport::Abandoned();
  transfer.tag = errand.tag;
  transfer.x = x;
  transfer.to = errand.to;
  transfer.source = errand.source;
  mailbox_.post(transfer);
  mailbox_.advance();
}

// With the mutex held.
void Messenger::sweep() {
  std::erase_if(started_, [](const std::shared_ptr<Started>& each) {
    if (!each->transfer.done()) return false;
    each->end(each->transfer.result, each->transfer.misfit);
    return true;
  });
}

// In a catch block. No transfer is touched again, by this rank or another, once it returns.
std::exception_ptr Messenger::fail() {
  struct Cleanup {
    Messenger& self;
    ~Cleanup() {
      const std::scoped_lock lock(self.mutex_);
      self.abandoned_ = true;
      self.mailbox_.abandon();
    }
  } const cleanup{*this};
  return gate_.fail(Lane::message);
}

void Messenger::await(const char* call, const Transfer* transfer) {
  try {
    Watch watch(*this, transfer);
    transport::Waiter(gate_.transport(), Lane::message, call).wait(watch);
  } catch (...) {
    std::rethrow_exception(fail());
  }
}

template <class Step>
auto Messenger::guard(Step step) {
  try {
    return step();
  } catch (...) {
    std::rethrow_exception(fail());
  }
}

Array Messenger::run(const Errand& errand) {
  const Gate::Pass pass(gate_, Lane::message);
  check(errand);
  if (!Detour::is_needed(errand)) return hasten(errand);
  std::optional<Detour> detour;
  const Array received = exchange(guard([&] { return detour.emplace(errand).errand; }));
  return guard([&] { return detour->arrive(received); });
}

// Does at once what it can of the errand, and the rest in the usual way.
Array Messenger::hasten(Errand errand) {
  transport::Transport& transport = gate_.transport();
  if (transport.trace) return exchange(errand);
  std::unique_lock lock(mutex_);
  if (!abandoned_ && errand.x != nullptr &&
      mailbox_.send_at_once(*errand.x, errand.to, errand.tag)) {
    errand.x = nullptr;
    transport.flush(Lane::message);
  }
  const bool receives = errand.options != nullptr;
  if (abandoned_ || errand.x != nullptr ||
      (receives && !mailbox_.recv_at_once(errand.source, *errand.options))) {
    lock.unlock();
    return exchange(errand);
  }
  transport.traffic(Lane::message).calls += 1;
  if (!receives) return {};
  transport.flush(Lane::message);
  return errand.options->out;
}

Array Messenger::exchange(const Errand& errand) {
  Transfer transfer;
  transfer.options = errand.options;
  transfer.blocks = true;
  const TracedTransfer traced(gate_.transport(), errand.call, transfer);
  std::optional<View> copy;
  bool done = false;
  try {
    if (overwrites_input(errand)) {
      copy.emplace(input_memory_.get(errand.x->nbytes()), errand.x->dtype(), errand.x->shape());
      kernels::copy(Region(*copy), Region(*errand.x));
    }
    const std::scoped_lock lock(mutex_);
    post(errand, copy ? &*copy : errand.x, transfer);
    sweep();
    done = transfer.done();
  } catch (...) {
    std::rethrow_exception(fail());
  }
  done ? gate_.transport().flush(Lane::message) : await(errand.call, &transfer);
  if (transfer.misfit) std::rethrow_exception(transfer.misfit);
  return std::move(transfer.result);
}

std::shared_ptr<Task> Messenger::start(Errand errand, std::shared_ptr<const void> owner) {
  gate_.require_background();
  auto started = std::make_shared<Started>(*this, errand.call);
  try {
    const Gate::Pass pass(gate_, Lane::message);
    check(errand);
    started->traced.emplace(gate_.transport(), errand.call, started->transfer).blocks = false;
    try {
      if (Detour::is_needed(errand)) errand = started->detour.emplace(errand).errand;
      if (errand.x != nullptr) started->x = Input(*errand.x, std::move(owner));
      if (overwrites_input(errand)) started->x = Array::copy_of(*errand.x);
      if (errand.options != nullptr)
        started->transfer.options = &(started->options = *errand.options);
      const std::scoped_lock lock(mutex_);
      if (stopping_) throw transport::Abandoned();
      if (!courier_.joinable()) courier_ = start_library_thread([this] { serve(); });
      post(errand, errand.x != nullptr ? &started->x : nullptr, started->transfer);
      if (!courier_pass_ && !started->transfer.done()) courier_pass_.emplace(pass);
      started_.push_back(started);
      sweep();
      if (!started_.empty()) changed_.notify_one();
    } catch (...) {
      std::rethrow_exception(fail());
    }
    gate_.transport().flush(Lane::message);
    gate_.transport().wake(Lane::message);
  } catch (const Error&) {
    started->end({}, std::current_exception());
  }
  return started;
}

void Messenger::serve() {
  transport::work_in_background();
  std::unique_lock lock(mutex_);
  for (;;) {
    if (started_.empty()) courier_pass_.reset();
    if (started_.empty() && stopping_) return;
    if (started_.empty()) {
      changed_.wait(lock);
      continue;
    }
    const char* call = started_.front()->call;
    lock.unlock();
    std::exception_ptr error;
    try {
      await(call, nullptr);
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    if (!error) continue;
    for (const auto& each : std::exchange(started_, {})) each->end({}, error);
  }
}

void Messenger::stop() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  std::thread courier = std::move(courier_);
  changed_.notify_one();
  lock.unlock();
  if (courier.joinable()) courier.join();
}

}  // namespace shardwise::detail
