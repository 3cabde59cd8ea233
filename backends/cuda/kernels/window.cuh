// A window that slides over channels-last images. Its geometry is a template argument, because a layer's never
// changes, so that taps unroll and divisions by it become multiplications. The images' sizes are arguments.
#pragma once

#include "common.cuh"

template <int Size, int Stride, int Padding, int Dilation>
struct Axis {
  static constexpr int kSize = Size;

  // What a tap of output `at` sees, or backward, which output sees input `at` through that tap. -1 if there is none.
  template <bool Backward>
  static DEVICE i64 other(i64 at, int tap, i64 size) {
    const i64 shift = i64{tap} * Dilation - Padding;
    if (Backward && (at < shift || static_cast<u64>(at - shift) % Stride != 0)) return -1;
    const i64 place = Backward ? static_cast<i64>(static_cast<u64>(at - shift) / Stride) : at * Stride + shift;
    return place >= 0 && place < size ? place : -1;
  }
};

struct Pixel {
  i64 image, y, x;
};

// `own` are the images whose pixels the threads stand on, and `other` those that they look into.
template <class Down, class Across, bool Backward>
struct Window {
  static constexpr int kTaps = Down::kSize * Across::kSize;
  i64 own_height, own_width, other_height, other_width;

  DEVICE Pixel locate(u64 pixel) const {
    const u64 row = pixel / static_cast<u64>(own_width);
    const u64 image = row / static_cast<u64>(own_height);
    return {static_cast<i64>(image), static_cast<i64>(row - image * own_height),
            static_cast<i64>(pixel - row * own_width)};
  }

  // The number of the pixel at the far end of a tap, or -1.
  DEVICE i64 reach(const Pixel& from, int tap) const {
    const i64 y = Down::template other<Backward>(from.y, tap / Across::kSize, other_height);
    const i64 x = Across::template other<Backward>(from.x, tap % Across::kSize, other_width);
    return y < 0 || x < 0 ? -1 : (from.image * other_height + y) * other_width + x;
  }
};
