// The form in which kernels and transports see array data.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "core/split.hpp"
#include "shardwise/view.hpp"

namespace shardwise {

/// The bytes of some elements, in row-major order: equal runs of adjacent bytes, reached through
/// as few axes as possible. Whether they may be written is up to the code that holds the Region.
struct Region {
  /// Leaves the axes unset: contiguous data, the common case, has none.
  Region() noexcept {}  // NOLINT(modernize-use-equals-default)

  Region(const void* first, std::int64_t size) noexcept
      : data(static_cast<std::byte*>(const_cast<void*>(first))), bytes(size), run(size) {}

  explicit Region(const View& view) noexcept : Region(view.data(), view.nbytes()) {
    if (!view.is_contiguous()) set_axes(view, view.shape(), 0);
  }

  /// The indices `range` of `axis`.
  Region(const View& view, int axis, Range range) noexcept;

  /// The box of this shape whose first element has the indices `corner`.
  Region(const View& view, const Dims& corner, const Shape& extents) noexcept;

  /// These indices of axis 0, in this order. They must outlive the Region.
  Region(const View& view, std::span<const std::int64_t> indices) noexcept;

  [[nodiscard]] bool contiguous() const noexcept { return ndim == 0; }

  std::byte* data = nullptr;
  std::int64_t bytes = 0;
  std::int64_t run = 0;
  const std::int64_t* rows = nullptr;  ///< If set, position i on axis 0 stands for rows[i].
  int ndim = 0;
  std::array<std::int64_t, max_ndim> shape, strides;

 private:
  void set_axes(const View& view, const Shape& extents, int fixed_axes) noexcept;
};

}  // namespace shardwise
