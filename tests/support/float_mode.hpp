// The floating-point mode of a caller that has left the default.
#pragma once

#include <cfenv>
#include <cstdint>
#include <stdexcept>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace shardwise::test {

/// Sets this thread's rounding direction, and flushes subnormals to zero, while it lives.
class FloatMode {
 public:
  explicit FloatMode(int rounding) {
    if (std::fegetenv(&saved_) != 0 || std::fesetround(rounding) != 0) {
      throw std::runtime_error("cannot set the rounding direction");
    }
    set_control(control() | flush_bits);
    wanted_ = control();
  }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;
  ~FloatMode() { std::fesetenv(&saved_); }

  [[nodiscard]] bool in_force() const { return control() == wanted_; }

 private:
#if defined(__x86_64__)
  static constexpr std::uint64_t flush_bits = 0x8040;  // Flush-to-zero and denormals-are-zero.
  static std::uint64_t control() { return _mm_getcsr() & ~_MM_EXCEPT_MASK; }
  static void set_control(std::uint64_t bits) { _mm_setcsr(bits); }
#elif defined(__aarch64__)
  static constexpr std::uint64_t flush_bits = 1 << 24;
  static std::uint64_t control() {
    std::uint64_t bits = 0;
    asm volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
  }
  static void set_control(std::uint64_t bits) { asm volatile("msr fpcr, %0" : : "r"(bits)); }
#else
  static constexpr std::uint64_t flush_bits = 0;  // Only the rounding direction is portable.
  static std::uint64_t control() { return std::fegetround(); }
  static void set_control(std::uint64_t) {}
#endif

  std::fenv_t saved_ = {};
  std::uint64_t wanted_ = 0;
};

}  // namespace shardwise::test
