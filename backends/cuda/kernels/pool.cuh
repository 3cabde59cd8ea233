// Pooling, one thread an element. The gradient gathers from the windows that cover its element, so it needs no atomics.
#pragma once

#include "window.cuh"

template <bool Max, class Sliding>
DEVICE void pool(const Sliding& window, const float* x, float* y, i32* winners, i64 size, i64 channels) {
  const i64 i = thread_number();
  if (i >= size) return;
  const Pixel pixel = window.locate(i / channels);
  float result = Max ? -infinity() : 0;
  int winner = -1;
  _Pragma("unroll 9") for (int tap = 0; tap < Sliding::kTaps; ++tap) {
    const i64 seen = window.reach(pixel, tap);
    if (seen < 0) continue;
    const float value = x[seen * channels + i % channels];
    if (!Max) {
      result += value;
    } else if (winner < 0 || (result == result && !(value <= result))) {
      result = value;
      winner = tap;
    }
  }
  y[i] = result;
  if (Max) winners[i] = winner;
}

template <bool Max, class Sliding>
DEVICE void unpool(const Sliding& window, const float* dy, float* dx, const i32* winners, i64 size, i64 channels) {
  const i64 i = thread_number();
  if (i >= size) return;
  const Pixel pixel = window.locate(i / channels);
  float total = 0;
  _Pragma("unroll 9") for (int tap = 0; tap < Sliding::kTaps; ++tap) {
    const i64 seer = window.reach(pixel, tap);
    const i64 at = seer * channels + i % channels;
    if (seer >= 0 && (!Max || winners[at] == tap)) total += dy[at];
  }
  dx[i] = total;
}
