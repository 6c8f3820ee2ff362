// Shields the library's arithmetic from the caller's floating-point mode.
#pragma once

#include <cstdint>

namespace shardwise {

/// While one lives, this thread rounds to nearest, keeps subnormals and traps nothing.
class StandardFloatMode {
 public:
  StandardFloatMode() noexcept : saved_(read()) {
    if (differs()) write(standard);
  }
  ~StandardFloatMode() {
    if (differs()) write(saved_);
  }
  StandardFloatMode(const StandardFloatMode&) = delete;
  StandardFloatMode& operator=(const StandardFloatMode&) = delete;

 private:
#if defined(__x86_64__)
  using Word = std::uint32_t;
  static constexpr Word standard = 0x1f80, controls = 0xffc0;  // MXCSR, less its status flags.
  static Word read() noexcept {
    Word word = 0;
    asm volatile("stmxcsr %0" : "=m"(word)::"memory");
    return word;
  }
  static void write(Word word) noexcept { asm volatile("ldmxcsr %0" ::"m"(word) : "memory"); }
#elif defined(__aarch64__)
  using Word = std::uint64_t;
  static constexpr Word standard = 0, controls = ~Word{0};
  static Word read() noexcept {
    Word word = 0;
    asm volatile("mrs %0, fpcr" : "=r"(word)::"memory");
    return word;
  }
  static void write(Word word) noexcept { asm volatile("msr fpcr, %0" ::"r"(word) : "memory"); }
#else
#error "Shardwise supports x86-64 and aarch64"
#endif

  [[nodiscard]] bool differs() const noexcept { return (saved_ & controls) != standard; }

  Word saved_;
};

}  // namespace shardwise
