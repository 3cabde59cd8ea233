// A window that slides over channels-last images. Its geometry is a template argument, because a layer's never
// changes, so that taps unroll and divisions by it become multiplications. The images' sizes are arguments.
#pragma once

#include "common.cuh"

// A place on the far side of the window, or a step from one. Backward, a tap leads from an input to an output only if
// the stride leaves both with the same `rest`.
struct Reach {
  int place, rest;
};

template <int Size, int Stride, int Padding, int Dilation>
struct Axis {
  static constexpr int kSize = Size;

  template <bool Backward>
  static DEVICE Reach origin(u32 at) {
    if constexpr (Backward)
      return {static_cast<int>((at + Padding) / Stride), static_cast<int>((at + Padding) % Stride)};
    return {static_cast<int>(at * Stride - Padding), 0};
  }
  template <bool Backward>
  static DEVICE Reach step(u32 tap) {
    if constexpr (Backward)
      return {-static_cast<int>(tap * Dilation / Stride), static_cast<int>(tap * Dilation % Stride)};
    return {static_cast<int>(tap * Dilation), 0};
  }
};

struct Pixel {
  i64 image;  // the first pixel of the one that it looks into
  int y, x;
};

// A pixel's origin, or a tap's step. Their numbers add up to that of the pixel at the far end of the tap.
struct Look {
  Reach y, x;
  i64 number;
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

  DEVICE Look look(Reach y, Reach x, i64 image) const {
    return {y, x, image + i64{y.place} * static_cast<int>(other_width) + x.place};
  }
  DEVICE Look origin(const Pixel& pixel) const {
    return look(Down::template origin<Backward>(pixel.y), Across::template origin<Backward>(pixel.x), pixel.image);
  }
  DEVICE Look step(u32 tap) const {
    return look(Down::template step<Backward>(tap / Across::kSize),
                Across::template step<Backward>(tap % Across::kSize), 0);
  }

  DEVICE bool lands(const Look& from, const Look& by) const {
    return (static_cast<u32>(from.y.place + by.y.place) < static_cast<u32>(other_height)) &
           (static_cast<u32>(from.x.place + by.x.place) < static_cast<u32>(other_width)) & (from.y.rest == by.y.rest) &
           (from.x.rest == by.x.rest);
  }

  // The number of the pixel at the far end of a tap, or -1.
  DEVICE i64 reach(const Look& from, u32 tap) const {
    const Look by = step(tap);
    return lands(from, by) ? from.number + by.number : -1;
  }
};
