// Any collective as a value, so that one test can cover them all.
#pragma once

#include <array>
#include <shardwise/group.hpp>
#include <string>

namespace shardwise::test {

enum class Kind {
  all_reduce,
  reduce,
  scan,
  reduce_scatter,
  broadcast,
  scatter,
  all_gather,
  gather,
  all_to_all,
};

inline constexpr std::array all_kinds = {Kind::all_reduce,     Kind::reduce,    Kind::scan,
                                         Kind::reduce_scatter, Kind::broadcast, Kind::scatter,
                                         Kind::all_gather,     Kind::gather,    Kind::all_to_all};

constexpr bool reduces(Kind kind) { return kind <= Kind::reduce_scatter; }
constexpr bool from_root(Kind kind) { return kind == Kind::broadcast || kind == Kind::scatter; }
constexpr bool to_root(Kind kind) { return kind == Kind::reduce || kind == Kind::gather; }
constexpr bool joins(Kind kind) { return kind >= Kind::all_gather; }
constexpr bool splits(Kind kind) {
  return kind == Kind::reduce_scatter || kind == Kind::scatter || kind == Kind::all_to_all;
}

std::string name(Kind kind);

/// One rank's options. Each kind reads only those that it has.
struct Call {
  Kind kind = Kind::all_reduce;
  Op op = Op::sum;
  Precision precision = Precision::wide;
  bool exclusive = false;
  int root = 0;
  int split_axis = 0;
  int concat_axis = 0;
  std::vector<std::int64_t> sizes = {};
};

Array invoke(const Group& group, const Call& call, const View& x, const Output& out = {});
Work start(const Group& group, const Call& call, const View& x, const Output& out = {});

}  // namespace shardwise::test
