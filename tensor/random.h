// Random numbers are hashes of a key and an element's number, so they depend on no backend, order or thread count.
// Each random op claims a fresh key from its thread's generator when it is recorded.
#pragma once

#include <cstdint>

namespace heddle {

struct Generator {
  std::uint64_t seed = 0;
  std::uint64_t counter = 0;

  std::uint64_t next();
  // In [0, bound).
  std::int64_t below(std::int64_t bound);
  // In [0, 1).
  double uniform() { return static_cast<double>(next() >> 11U) * 0x1p-53; }
  // An independent generator for each value of `label`. This one does not advance.
  Generator fork(std::uint64_t label) const;

  bool operator==(const Generator&) const = default;
};

// The calling thread's generator. Copy it to save it, and assign to it to restore it.
Generator& generator();

// Restarts the calling thread's generator. Threads that have drawn nothing yet derive theirs from this seed.
void manual_seed(std::uint64_t seed);

// The `uniform` instruction. Its arithmetic is 32-bit, which every vector unit multiplies at full speed.
constexpr float uniform_at(std::uint64_t key, std::uint64_t counter) {
  const auto mix = [](std::uint32_t x) {
    x = (x ^ (x >> 16U)) * 0x21F0AAADU;
    x = (x ^ (x >> 15U)) * 0x735A2D97U;
    return x ^ (x >> 15U);
  };
  const std::uint64_t keyed = key ^ counter;
  const std::uint32_t bits = mix(mix(static_cast<std::uint32_t>(keyed)) + static_cast<std::uint32_t>(keyed >> 32U));
  return static_cast<float>(static_cast<std::int32_t>(bits >> 8U)) * 0x1p-24F;
}

}  // namespace heddle
