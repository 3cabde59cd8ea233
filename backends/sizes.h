// Integer arithmetic on sizes, for every backend.
#pragma once

#include <bit>
#include <cstdint>

namespace heddle {

using std::int64_t;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// Eight sizes of block to each doubling, so that lengths which vary still meet cached blocks that fit.
constexpr int64_t size_class(int64_t bytes) {
  return bytes <= 512 ? 512
                      : round_up(bytes, static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(bytes))) / 8);
}

}  // namespace heddle
