// Usage: gpu_all_reduce [MIB...]
// A Team's float32 all_reduce over all GPUs, against ncclAllReduce from one thread. With one GPU,
// two ranks share it and there is nothing to compare with.
#include <nccl.h>

#include <chrono>
#include <functional>

#include "support.hpp"

namespace bench {
namespace {

constexpr int calls = 10, samples = 5;

void check_nccl(ncclResult_t result) {
  if (result != ncclSuccess) throw std::runtime_error(ncclGetErrorString(result));
}

class Ranks {
 public:
  Ranks() : gpus_(std::max(sw::cuda::device_count(), 2)) {
    for (int rank = 0; rank < size(); ++rank) {
      gpus_[rank] = rank % sw::cuda::device_count();
      devices_.push_back(sw::cuda::device(gpus_[rank]));
      streams_.emplace_back(make_stream(gpus_[rank]));
    }
    if (size() > sw::cuda::device_count()) return;
    comms_.resize(size());
    check_nccl(ncclCommInitAll(comms_.data(), size(), gpus_.data()));
  }
  ~Ranks() {
    for (ncclComm_t comm : comms_) ncclCommAbort(comm);
  }
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;

  [[nodiscard]] int size() const { return static_cast<int>(gpus_.size()); }
  [[nodiscard]] bool has_nccl() const { return !comms_.empty(); }

  void compare(std::int64_t bytes) {
    const std::int64_t count = bytes / 4;
    std::vector<sw::Array> xs;
    outs_.clear();
    for (int rank = 0; rank < size(); ++rank) {
      const std::vector values(count, static_cast<float>(rank + 1));
      xs.push_back(sw::Array::copy_of(values, devices_[rank], streams_[rank]));
      outs_.push_back(
          sw::Array::empty({count}, sw::DType::float32, devices_[rank], streams_[rank]));
    }
    const sw::Team team(devices_);
    const sw::Team::Inputs inputs = xs;
    const sw::TeamAllReduceOptions options{.out = outs_, .stream = streams_};
    std::printf("%10ld %14.1f", bytes / 1024,
                microseconds_of([&] { team.all_reduce(inputs, options); }));
    if (has_nccl()) std::printf(" %14.1f", microseconds_of([&] { reduce_by_nccl(xs); }));
    std::printf("\n");
  }

 private:
  [[nodiscard]] cudaStream_t stream(int rank) const {
    return static_cast<cudaStream_t>(streams_[rank].handle);
  }

  void reduce_by_nccl(const std::vector<sw::Array>& xs) const {
    check_nccl(ncclGroupStart());
    for (int rank = 0; rank < size(); ++rank) {
      check_nccl(ncclAllReduce(xs[rank].data(), outs_[rank].data(), xs[rank].size(), ncclFloat32,
                               ncclSum, comms_[rank], stream(rank)));
    }
    check_nccl(ncclGroupEnd());
  }

  /// The wall time for one call of several in a row, until all GPUs are done. Checks the sums.
  double microseconds_of(const std::function<void()>& call) const {
    using Clock = std::chrono::steady_clock;
    for (int rank = 0; rank < size(); ++rank) {
      const sw::Array& out = outs_[rank];
      copy(sw::Array::zeros(out.shape(), out.dtype(), out.device(), streams_[rank]), out,
           streams_[rank]);
    }
    std::vector<double> times;
    for (int sample = 0; sample <= samples; ++sample) {
      const auto begin = Clock::now();
      for (int i = 0; i < calls; ++i) call();
      for (int rank = 0; rank < size(); ++rank) check(cudaStreamSynchronize(stream(rank)));
      const std::chrono::duration<double, std::micro> taken = Clock::now() - begin;
      if (sample > 0) times.push_back(taken.count() / calls);
    }
    const std::vector wanted(outs_[0].size(), static_cast<float>(size() * (size() + 1)) / 2);
    for (int rank = 0; rank < size(); ++rank) {
      const sw::Array sums = sw::Array::copy_of(outs_[rank], {}, streams_[rank]);
      if (std::memcmp(sums.data(), wanted.data(), sums.nbytes()) != 0)
        throw std::runtime_error("a sum is wrong");
    }
    return median(times);
  }

  std::vector<int> gpus_;
  std::vector<sw::Device> devices_;
  std::vector<sw::Stream> streams_;
  std::vector<ncclComm_t> comms_;
  std::vector<sw::Array> outs_;
};

void measure(const std::vector<std::int64_t>& sizes) {
  Ranks ranks;
  std::printf("all_reduce on %d ranks\n%10s %14s %14s\n", ranks.size(), "KiB", "Team, us",
              ranks.has_nccl() ? "NCCL, us" : "(NCCL needs two GPUs)");
  for (const std::int64_t bytes : sizes) ranks.compare(bytes);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  using bench::mib;
  return bench::run(argc, argv, {1024, mib, 16 * mib, 256 * mib}, bench::measure);
}
