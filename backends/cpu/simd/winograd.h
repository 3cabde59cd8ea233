// Winograd's transforms of channels-last images, whose vectors run along the channels.
#pragma once

#include <cstdint>

namespace heddle::cpu {

using std::int64_t;

// A square of pixels. Pixel (y, x) starts at data[origin + y row + x column], and exists only inside the bounds.
struct Patch {
  float* data;
  int64_t origin, row, column;
  int top, bottom, left, right;
};

constexpr int kWinogradTile = 4;  // outputs a side

// The transforms for one size of filter, r, between a patch and (r + 3)² points that are `stride` apart.
// A point holds the channels, padded to whole vectors.
struct WinogradLoops {
  using Spread = void (*)(const Patch& patch, int64_t channels, float* points, int64_t stride);
  using Collect = void (*)(const float* points, int64_t stride, int64_t channels, const float* bias,
                           const Patch& patch);
  Spread spread_input, spread_filter, spread_output;
  Collect collect_output, collect_filter;
};

// For a filter of size 3 or 5.
const WinogradLoops& winograd_loops(int64_t size);

}  // namespace heddle::cpu
