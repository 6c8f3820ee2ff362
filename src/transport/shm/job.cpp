#include "transport/shm/job.hpp"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <future>

#include "core/settings.hpp"
#include "core/text.hpp"
#include "memory/heap.hpp"
#include "transport/shm/kernel_reads.hpp"

namespace shardwise::transport::shm {
namespace {

/// At the start of a heap file. A library thread holds the robust mutex for ever, so the kernel
/// marks it the moment the process ends. A pidfd fires only once a large process is torn down, and
/// a socket stays open in a forked child.
struct Life {
  pthread_mutex_t held;
  std::atomic<bool> ended;
  pid_t pid;
  Mark mark;
  Activities activities;

  void begin() {
    pid = getpid();
    pthread_mutexattr_t attributes;
    errno = pthread_mutexattr_init(&attributes);
    if (errno == 0) errno = pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    if (errno == 0) errno = pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    if (errno == 0) errno = pthread_mutex_init(&held, &attributes);
    if (errno != 0) fail_system("create a robust mutex");
    auto locked = std::make_shared<std::promise<int>>();
    pid_t holder = 0;
    start_library_thread([this, locked, &holder] {
      holder = static_cast<pid_t>(syscall(SYS_gettid));
      locked->set_value(pthread_mutex_lock(&held));
      for (;;) pause();
    }).detach();
    errno = locked->get_future().get();
    if (errno != 0) fail_system("lock a robust mutex");
    // A dying process's main thread may stop being readable before the mutex is marked. Its holder
    // can't, so a read that finds no process always finds it dead.
    mark.set(holder);
  }

  bool goes_on() {
    if (ended) return false;
    const int status = pthread_mutex_trylock(&held);
    if (status == EBUSY) return true;
    ended = true;
    if (status == EOWNERDEAD) pthread_mutex_consistent(&held);
    if (status == EOWNERDEAD || status == 0) pthread_mutex_unlock(&held);
    return false;
  }
};
static_assert(sizeof(Life) <= memory::Heap::reserved_bytes);

Life& life_of(memory::HeapFile& heap) { return *reinterpret_cast<Life*>(heap.at(0)); }

class LocalJob final : public Job {
 public:
  LocalJob(std::string_view kind, int size) : Job(kind, size > usable_cores()), activities_(size) {}

  [[nodiscard]] std::optional<Address> expose(const void* memory) const override {
    return reinterpret_cast<Address>(memory);
  }
  std::byte* reach(int /*member*/, Address address) override {
    return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
  }
  std::shared_ptr<void> allocate(std::int64_t bytes) override {
    const auto mapping = std::make_shared<Mapping>(Mapping::sparse(bytes));
    return {mapping, mapping->data()};
  }
  [[nodiscard]] bool quarantines() const override { return false; }
  bool is_alive(int /*member*/) override { return true; }
  bool is_stopped(int /*member*/) override { return false; }
  Activities& activities(int member) override { return activities_[member]; }

 private:
  std::vector<Activities> activities_;
};

class ProcessJob final : public Job {
 public:
  ProcessJob(std::vector<Descriptor> heaps, bool outnumbers_cores) : Job("shm", outnumbers_cores) {
    for (Descriptor& heap : heaps) {
      files_.push_back(heap ? std::make_unique<memory::HeapFile>(std::move(heap)) : nullptr);
      if (!files_.back()) continue;
      const Life& life = life_of(*files_.back());  // Mapped now, so that `is_alive` can't fail.
      reads_ = reads_ && life.mark.is_readable();
    }
  }

  [[nodiscard]] std::optional<Address> expose(const void* memory) const override {
    return heap_.offset_of(memory);
  }
  std::byte* reach(int member, Address address) override { return file_of(member).at(address); }
  [[nodiscard]] bool reads_private_memory() const override { return reads_; }
  int read(int member, Address address, const Region& into, Range bytes) override {
    return read_process(life_of(file_of(member)).mark.thread, address, into, bytes);
  }
  std::shared_ptr<void> allocate(std::int64_t bytes) override {
    return heap_.allocate_sparse(bytes);
  }
  [[nodiscard]] bool quarantines() const override { return true; }
  bool is_alive(int member) override {
    return !files_[member] || life_of(*files_[member]).goes_on();
  }

  bool is_stopped(int member) override {
    std::string status;  // "PID (NAME) STATE ..."
    std::getline(std::ifstream(cat("/proc/", life_of(file_of(member)).pid, "/stat")), status);
    const std::string_view state = std::string_view(status).substr(status.rfind(')') + 1);
    return state.starts_with(" T") || state.starts_with(" t");
  }
  Activities& activities(int member) override { return life_of(file_of(member)).activities; }

 private:
  memory::HeapFile& file_of(int member) { return files_[member] ? *files_[member] : heap_.file(); }

  memory::Heap& heap_ = memory::Heap::instance();
  std::vector<std::unique_ptr<memory::HeapFile>> files_;
  // A read keeps its owner waiting, which costs ranks that share cores more than a second copy.
  bool reads_ = settings::single_copy().value_or(kernel_reads_pay() && !crowded);
};

}  // namespace

std::shared_ptr<Job> make_local_job(std::string_view name, int size) {
  return std::make_shared<LocalJob>(name, size);
}

std::shared_ptr<Job> make_process_job(std::vector<Descriptor> heaps, bool crowded) {
  return std::make_shared<ProcessJob>(std::move(heaps), crowded);
}

int share_heap() {
  struct Begun {
    std::mutex mutex;
    bool done = false;
  };
  memory::HeapFile& heap = memory::Heap::instance().file();
  auto& begun = per_process<Begun>();
  const std::scoped_lock lock(begun.mutex);
  if (!begun.done) life_of(heap).begin();
  begun.done = true;
  return heap.descriptor();
}

}  // namespace shardwise::transport::shm
