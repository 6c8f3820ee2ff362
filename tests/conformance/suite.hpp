// The conformance suite: tests that every rank of a group runs, whatever carries the group.
#pragma once

#include "support/expect.hpp"
#include "support/operands.hpp"

namespace shardwise::test {

/// Runs `body` on every rank of a fresh group. A rank that leaves early closes that group, so the
/// others fail at once and the next test is unaffected. Uses the first `ranks` ranks, or all if 0.
void run_on_ranks(int ranks, void (*body)(const Group&));

/// A seed for case `index` of the current test. It differs between group sizes and ISAs, so that
/// the runs of the suite add up, and is the same each time that one run is repeated.
std::uint64_t seed_for(const Group& group, int index);

/// Makes this rank's call and compares every byte with the oracle's.
void check(const Group& group, const Scenario& scenario, const Placement& placement,
           std::uint64_t seed, bool started = false);

/// Checks a call that follows an error.
void expect_usable(const Group& group);

}  // namespace shardwise::test

/// A test whose body sees `group`, made of `ranks` ranks. It is skipped if there are fewer.
#define GROUP_TEST_ON(ranks, suite, name)                                    \
  void suite##name(const ::shardwise::Group& group);                         \
  TEST(suite, name) { ::shardwise::test::run_on_ranks(ranks, suite##name); } \
  void suite##name(const ::shardwise::Group& group)

/// Likewise, on all ranks.
#define GROUP_TEST(suite, name) GROUP_TEST_ON(0, suite, name)
