// A window that slides over channels-last images. Its geometry is a template argument, because a layer's never
// changes, so that taps unroll and divisions by it become multiplications. The images' sizes are arguments.
#pragma once

#include "common.cuh"

template <int Size, int Stride, int Padding, int Dilation>
struct Axis {
  static constexpr int kSize = Size;

  // What a tap of output `at` sees, or backward, which output sees input `at` through that tap. -1 if there is none.
  template <bool Backward>
  static DEVICE int other(int at, int tap, int size) {
    const int shift = tap * Dilation - Padding;
    if (Backward && (at < shift || static_cast<u32>(at - shift) % Stride != 0)) return -1;
    const int place = Backward ? static_cast<int>(static_cast<u32>(at - shift) / Stride) : at * Stride + shift;
    return static_cast<u32>(place) < static_cast<u32>(size) ? place : -1;
  }
};

struct Pixel {
  i64 image;  // the first pixel of the one that it looks into
  int y, x;
};

// `own` are the images whose pixels the threads stand on, and `other` those that they look into.
template <class Down, class Across, bool Backward>
struct Window {
  static constexpr int kTaps = Down::kSize * Across::kSize;
  Divisor own_height, own_width;
  i64 other_height, other_width;

  DEVICE Pixel locate(i64 pixel) const {
    const int x = own_width.take_from(pixel);
    const int y = own_height.take_from(pixel);
    return {pixel * (other_height * other_width), y, x};
  }

  DEVICE Pixel after(Pixel pixel) const {
    if (++pixel.x == static_cast<int>(own_width.value)) pixel = {pixel.image, pixel.y + 1, 0};
    if (pixel.y == static_cast<int>(own_height.value)) pixel = {pixel.image + other_height * other_width, 0, 0};
    return pixel;
  }

  // The number of the pixel at the far end of a tap, or -1.
  DEVICE i64 reach(const Pixel& from, u32 tap) const {
    const int y = Down::template other<Backward>(from.y, tap / Across::kSize, other_height);
    const int x = Across::template other<Backward>(from.x, tap % Across::kSize, other_width);
    return (y | x) < 0 ? -1 : from.image + i64{y} * static_cast<int>(other_width) + x;
  }
};
