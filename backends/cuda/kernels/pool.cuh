// Pooling, one thread for four channels of a pixel. The gradient gathers from the windows that cover its element, so
// it needs no atomics.
#pragma once

#include "window.cuh"

struct Channels {
  i64 pixels, count;
  Divisor quads;  // of a pixel
};

template <bool Max, bool Even, class Sliding>
DEVICE void pool(const Sliding& window, const float* x, float* y, i32* winners, const Channels& channels) {
  i64 number = thread_number();
  const i64 channel = 4 * channels.quads.take_from(number);
  if (number >= channels.pixels) return;
  const int count = Even ? 4 : quad_count(channel, channels.count);
  const Look pixel = window.origin(window.locate(number));
  const float none = Max ? -infinity() : 0;
  float results[4] = {none, none, none, none};
  i64 taps[4] = {-1, -1, -1, -1};
  constexpr int kAtOnce = 4;
  _Pragma("unroll 1") for (int first = 0; first < Sliding::kTaps; first += kAtOnce) {
    i64 seen[kAtOnce];
    Quad<float> values[kAtOnce];
    UNROLL for (int n = 0; n < kAtOnce; ++n) {
      seen[n] = first + n < Sliding::kTaps ? window.reach(pixel, first + n) : -1;
      values[n] = load_quad<Even>(x + seen[n] * channels.count + channel, seen[n] < 0 ? 0 : count);
    }
    UNROLL for (int i = 0; i < 4 * kAtOnce; ++i) {
      const float value = values[i / 4][i % 4];
      float& result = results[i % 4];
      if (!Max) {
        result += value;
      } else if (seen[i / 4] >= 0 && (taps[i % 4] < 0 || (result == result && !(value <= result)))) {
        result = value;
        taps[i % 4] = first + i / 4;
      }
    }
  }
  store_quad<Even>(y + number * channels.count + channel, count, results);
  if (Max) store_quad<Even>(winners + number * channels.count + channel, count, taps);
}

template <bool Max, bool Even, class Sliding>
DEVICE void unpool(const Sliding& window, const float* dy, float* dx, const i32* winners, const Channels& channels) {
  i64 number = thread_number();
  const i64 channel = 4 * channels.quads.take_from(number);
  if (number >= channels.pixels) return;
  const int count = Even ? 4 : quad_count(channel, channels.count);
  const Look pixel = window.origin(window.locate(number));
  float totals[4] = {};
  for (int tap = 0; tap < Sliding::kTaps; ++tap) {
    // A thread first finds its next tap, so that a warp's loads go out together.
    i64 seer = window.reach(pixel, tap);
    while (seer < 0 && ++tap < Sliding::kTaps) seer = window.reach(pixel, tap);
    if (seer < 0) break;
    const i64 at = seer * channels.count + channel;
    const Quad<float> upstream = load_quad<Even>(dy + at, count);
    const Quad<i32> taps = load_quad<Even>(winners + at, Max ? count : 0);
    UNROLL for (int k = 0; k < 4; ++k) totals[k] += !Max || taps[k] == tap ? upstream[k] : 0;
  }
  store_quad<Even>(dx + number * channels.count + channel, count, totals);
}
