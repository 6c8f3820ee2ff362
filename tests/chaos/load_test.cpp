// Many ranks, jobs, calls and bytes. SHARDWISE_TEST_LONG=1 asks for the full sizes.
#include <sched.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "chaos/steps.hpp"
#include "faults/process.hpp"

namespace shardwise::test {
namespace {

/// Outlasts Process::wait. A rank that hangs is ended by its group's timeout, or by ctest's.
void expect_success(std::vector<Process> ranks) {
  for (Process& rank : ranks) {
    std::string status = rank.wait();
    while (status == "still running") status = rank.wait();
    EXPECT_EQ(status, "exit 0");
  }
}

/// Runs the ranks on the first `cores` cores that this process may use.
void run_on_cores(int cores, int size, const std::function<void(const Group&)>& body) {
  std::vector<Process> parent;
  parent.emplace_back([&] {
    cpu_set_t allowed;
    ASSERT_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    for (int core = 0; core < CPU_SETSIZE; ++core) {
      if (CPU_ISSET(core, &allowed) && --cores < 0) CPU_CLR(core, &allowed);
    }
    ASSERT_EQ(sched_setaffinity(0, sizeof allowed, &allowed), 0);
    expect_success(launch(size, body));
  });
  expect_success(std::move(parent));
}

void run_random_steps(const Group& group, std::uint64_t seed, int count) {
  Random random(seed);
  for (int done = 0; done < count; ++done) {
    const Step step = random_step(random);
    step.run(group, random.bits());
  }
}

/// The number after `key` in a file such as /proc/meminfo.
std::int64_t read_kib(const char* path, const std::string& key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(key)) return std::stoll(line.substr(key.size()));
  }
  throw std::runtime_error("no " + key + " in " + path);
}

struct Footprint {
  std::int64_t resident_kib = read_kib("/proc/self/status", "VmRSS:");
  std::int64_t descriptors =
      std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  std::int64_t mappings = count_mappings();

  static std::int64_t count_mappings() {
    std::ifstream maps("/proc/self/maps");
    return std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
  }
};

/// Expects no growth over `rounds` rounds, once a fifth as many have filled the caches.
void expect_flat(const Group& group, int rounds, const std::function<void(int)>& round) {
  const auto run = [&](int count) {
    for (int number = 0; number < count && !testing::Test::HasFailure(); ++number) round(number);
    group.barrier();
    const Footprint footprint;
    group.barrier();
    return footprint;
  };
  const Footprint before = run(rounds / 5);
  const Footprint after = run(rounds);
  EXPECT_EQ(after.descriptors, before.descriptors);
#if !defined(__SANITIZE_ADDRESS__)  // Its quarantine holds on to freed memory.
  EXPECT_LE(after.mappings, before.mappings + 4);
  EXPECT_LE(after.resident_kib, before.resident_kib + 2048);
#endif
  if (group.rank() != 0) return;
  std::cout << "resident KiB " << before.resident_kib << " -> " << after.resident_kib
            << ", descriptors " << before.descriptors << " -> " << after.descriptors
            << ", mappings " << before.mappings << " -> " << after.mappings << std::endl;
}

void reduce_and_exchange(const Group& group, int round, int count) {
  const int size = group.size();
  const int total = size * (size - 1) / 2 + size * round;
  ASSERT_EQ(group.all_reduce(group.rank() + round), total);
  ASSERT_TRUE(
      holds(group.all_reduce(Ints(count, group.rank() + round)), {count}, Ints(count, total)));
  Ints sent(size);
  Ints wanted(size);
  for (int peer = 0; peer < size; ++peer) {
    sent[peer] = group.rank() * size + peer + round;
    wanted[peer] = peer * size + group.rank() + round;
  }
  ASSERT_TRUE(holds(group.all_to_all(sent), {size}, wanted));
  const int left = (group.rank() + size - 1) % size;
  ASSERT_TRUE(
      holds(group.sendrecv(Ints{group.rank()}, (group.rank() + 1) % size, left), {1}, {left}));
}

TEST(Load, SixtyFourRanksOnTwoCores) {
  run_on_cores(2, 64, [](const Group& group) {
    for (int round = 0; round < (long_run() ? 50 : 3); ++round) {
      reduce_and_exchange(group, round, 20'000);
    }
    run_random_steps(group.split(group.rank() % 8), 1, long_run() ? 20 : 3);
  });
}

TEST(Load, TwoHundredAndFiftySixRanksJoinAndReduce) {
  expect_success(launch(256, [](const Group& group) {
    ASSERT_EQ(group.all_reduce(group.rank()), 255 * 128);
    if (long_run()) reduce_and_exchange(group, 1, 3'000);
  }));
}

TEST(Load, EightJobsAtOnce) {
  const Latch all_joined(8 * 3);
  std::vector<std::vector<Process>> jobs;
  jobs.reserve(8);
  for (int job = 0; job < 8; ++job) {
    jobs.push_back(launch(3, [&](const Group& group) {
      all_joined.count_down();
      all_joined.wait();
      run_random_steps(group, job, long_run() ? 200 : 20);
    }));
  }
  for (std::vector<Process>& job : jobs) expect_success(std::move(job));
}

TEST(Load, FourRanksOnOneCoreDoAThousandSums) {
  run_on_cores(1, 4, [](const Group& group) {
    for (int round = 0; round < 1000; ++round) {
      ASSERT_EQ(group.all_reduce(group.rank() + round), 6 + 4 * round);
    }
  });
}

/// Ten calls on two ranks.
void mixed_calls(const Group& group, int round) {
  const int peer = 1 - group.rank();
  const int mine = round + group.rank();
  const int count = round % 64 == 0 ? 20'000 : 1 + round % 50;
  const Array shared = group.shared_empty({count}, DType::int32);
  copy(view(&mine, {count}, {0}), shared);
  ASSERT_EQ(group.all_reduce(shared).span<int>().back(), 2 * round + 1);
  ASSERT_EQ(group.broadcast(mine, {.root = round % 2}), round + round % 2);
  ASSERT_EQ(group.all_gather(Ints(count, mine)).span<int>().back(), round + 1);
  ASSERT_EQ(group.all_to_all(Ints{mine, mine}).span<int>()[peer], round + peer);
  ASSERT_EQ(group.sum(std::vector<double>(3, mine)).item<double>(), 6.0 * round + 3);
  ASSERT_EQ(group.sendrecv(shared, peer, peer, {.tag = round}).span<int>().back(), round + peer);
  ASSERT_EQ(group.route(Ints{peer})(Ints{mine}), Ints{round + peer});
  ASSERT_EQ(
      round % 8 == 0 ? group.start().all_reduce(mine).wait().item<int>() : group.all_reduce(mine),
      2 * round + 1);
  group.barrier();
}

TEST(Load, MixedCallsKeepTheFootprintFlat) {
  expect_success(launch(2, [](const Group& group) {
    expect_flat(group, long_run() ? 100'000 : 2'000, [&](int round) { mixed_calls(group, round); });
  }));
}

TEST(Load, SplitAndCloseKeepTheFootprintFlat) {
  expect_success(launch(3, [](const Group& group) {
    expect_flat(group, long_run() ? 10'000 : 1'000, [&](int round) {
      const bool alone = group.rank() == round % 3;
      const Group part = group.split(alone ? 1 : 0, round % 2 == 0 ? 0 : -group.rank());
      const int total =
          round % 10 == 0 ? part.start().all_reduce(1).wait().item<int>() : part.all_reduce(1);
      ASSERT_EQ(total, alone ? 1 : 2);
      part.close();
    });
  }));
}

// The library's thread must never be the one to drop its own group, and so wait for itself. On one
// core, the caller tends to run on as soon as that thread wakes it.
TEST(Load, GroupsDroppedRightAfterAStartedReshard) {
  run_on_cores(1, 2, [](const Group& group) {
    for (int round = 0; round < 300; ++round) {
      const Mesh mesh(group.split(0), {{"x", 2}});
      const ShardedArray array = shard(Ints{round, 7}, mesh, Spec{"x"});
      ASSERT_TRUE(holds(array.plan({}).start()(array).wait(), {2}, {round, 7}));
    }
  });
}

// All bytes of a block hold its number modulo a prime, so an offset that wraps shows.
constexpr std::int64_t block_bytes = 1 << 20;

std::int64_t count_wrong_blocks(const Array& array, int factor) {
  const auto* bytes = static_cast<const unsigned char*>(array.data());
  std::int64_t wrong = 0;
  for (std::int64_t at = 0; at < array.nbytes(); at += block_bytes) {
    wrong += bytes[at] != static_cast<unsigned char>(factor * (at / block_bytes % 251)) ||
             std::memcmp(bytes + at, bytes + at + 1, block_bytes - 1) != 0;
  }
  return wrong;
}

TEST(Load, AnArrayOverFourGiB) {
  if (!long_run()) GTEST_SKIP() << "it needs SHARDWISE_TEST_LONG=1";
  if (read_kib("/proc/meminfo", "MemAvailable:") < 10 << 20) GTEST_SKIP() << "it needs 10 GiB";
  expect_success(launch(2, [](const Group& group) {
    group.set_timeout(300);
    constexpr std::int64_t blocks = 4096 + 3;
    const Array x = Array::empty({blocks * block_bytes}, DType::uint8);
    for (std::int64_t block = 0; block < blocks && group.rank() == 0; ++block) {
      std::memset(x.span<std::uint8_t>().data() + block * block_bytes,
                  static_cast<int>(block % 251), block_bytes);
    }
    group.broadcast(x, {.out = x});
    ASSERT_EQ(count_wrong_blocks(x, 1), 0);
    group.all_reduce(x, {.out = x});
    ASSERT_EQ(count_wrong_blocks(x, 2), 0);
  }));
}

}  // namespace
}  // namespace shardwise::test
