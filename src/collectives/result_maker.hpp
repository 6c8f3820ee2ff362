// Lets a binding supply a call's result on a GPU, whose shape may be known only after the vote.
#pragma once

#include <functional>
#include <memory>

#include "shardwise/array.hpp"

namespace shardwise::detail {

/// A framework orders the reuse of its own memory across streams, but not that of the library's.
/// An `out` without an array can carry this, so that the result is the framework's own.
struct ResultMaker {
  /// Row-major, and ready on the call's stream. With no array, the library allocates one. It runs
  /// on the rank's thread.
  std::function<Array(DType, const Shape&)> make;

  [[nodiscard]] Output as_out() const {
    return Array(MutableView(), std::shared_ptr<void>(nullptr, *this));
  }
  [[nodiscard]] static const ResultMaker* of(const Output& out) {
    return std::get_deleter<ResultMaker>(out.owner());
  }

  /// It travels as the deleter of an owner that owns nothing.
  void operator()(void* /*nothing*/) const noexcept {}
};

}  // namespace shardwise::detail
