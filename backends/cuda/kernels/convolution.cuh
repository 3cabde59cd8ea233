// Convolution as an implicit matrix product: a pixel's row holds what its window sees, tap by tap and channel by
// channel, and is fetched straight from the image. `Depth` and `Width` are a group's channels in what a pass reads
// and in what it writes. The gradient of the input is the forward pass through a backward window.
#pragma once

#include "tensor_cores.cuh"
#include "window.cuh"

// Elements [k, k + 4) of a pixel's row. `images` points at the group's first channel.
template <int Groups, int Depth, class Sliding, class T>
DEVICE void fetch_seen(const Sliding& window, const T* images, const Pixel& pixel, bool exists, int k,
                       float (&values)[4]) {
  const auto reach = [&](int at) {
    return exists && at < Sliding::kTaps * Depth ? window.reach(pixel, at / Depth) : -1;
  };
  if constexpr (Depth % 4 == 0) {
    const i64 seen = reach(k);
    load_quad(images + (seen < 0 ? 0 : seen * (Groups * Depth) + k % Depth), 1, seen < 0 ? 0 : 4, values);
  } else {
    UNROLL for (int i = 0; i < 4; ++i) {
      const i64 seen = reach(k + i);
      values[i] = seen < 0 ? 0 : widen(images[seen * (Groups * Depth) + (k + i) % Depth]);
    }
  }
}

// `filters` is (group, result's channel, tap, channel read).
template <Math How, int Columns, int Groups, int Depth, int Width, class Sliding, class T>
DEVICE void convolve(const Sliding& window, const T* images, const T* filters, const T* bias, bool biased, T* out,
                     i64 pixels) {
  constexpr int kLength = Sliding::kTaps * Depth;
  constexpr int kAcross = (Width + Columns - 1) / Columns;
  using A = Slab<kTileRows, true>;
  const int left = blockIdx.x % kAcross * Columns;
  const int group = blockIdx.x / kAcross % Groups;
  const i64 top = i64{blockIdx.x / kAcross / Groups} * kTileRows;
  Pixel own[A::kQuads];
  UNROLL for (int q = 0; q < A::kQuads; ++q) own[q] = window.locate(top + A::line(q));

  Sums<Columns> sums;
  multiply_tile<How, true>(
      sums, 0, kLength,
      [&](int k, int quad, int line, int along, float(&values)[4]) {
        fetch_seen<Groups, Depth>(window, images + group * Depth, own[quad], top + line < pixels, k + along, values);
      },
      [&](int k, int /*quad*/, int line, int along, float(&values)[4]) {
        fetch_dense(filters + i64{group} * Width * kLength, kLength, left + line, Width, k + along, kLength, values);
      });
  sums.each([&](int half, int column, float sum) {
    const int row = sums.row(half);
    const int channel = group * Width + left + column;
    if (top + row < pixels && left + column < Width)
      out[(top + row) * (Groups * Width) + channel] = narrow<T>(biased ? sum + widen(bias[channel]) : sum);
  });
}

// With few channels a group, as in a depthwise layer, a tile would be nearly empty. One thread an element is faster.
template <int Groups, int Depth, int Width, class Sliding, class T>
DEVICE void convolve_thin(const Sliding& window, const T* images, const T* filters, const T* bias, bool biased, T* out,
                          i64 pixels) {
  const i64 i = thread_number();
  if (i >= pixels * (Groups * Width)) return;
  const int channel = i % (Groups * Width);
  const Pixel pixel = window.locate(i / (Groups * Width));
  float sum = biased ? widen(bias[channel]) : 0;
  for (int tap = 0; tap < Sliding::kTaps; ++tap) {
    const i64 seen = window.reach(pixel, tap);
    for (int c = 0; seen >= 0 && c < Depth; ++c) {
      sum += widen(images[(seen * Groups + channel / Width) * Depth + c]) *
             widen(filters[(i64{channel} * Sliding::kTaps + tap) * Depth + c]);
    }
  }
  out[i] = narrow<T>(sum);
}

// The pixels are the depth, and each block sums `span` of them. A last row of ones gives the bias's gradient too.
// `partial` is (part of the pixels, group, row, channel of dy).
template <Math How, int Columns, int Groups, int Depth, int Width, class Sliding, class T>
DEVICE void filter_gradient(const Sliding& window, const T* images, const T* dy, float* partial, i64 pixels, i64 span) {
  constexpr int kRows = Sliding::kTaps * Depth + 1;
  constexpr int kAcross = (Width + Columns - 1) / Columns;
  constexpr int kDown = (kRows + kTileRows - 1) / kTileRows;
  const int left = blockIdx.x % kAcross * Columns;
  const int top = blockIdx.x / kAcross % kDown * kTileRows;
  const i64 matrix = blockIdx.x / kAcross / kDown;
  const int group = matrix % Groups;
  const i64 first = matrix / Groups * span;
  const i64 last = minimum(first + span, pixels);

  Sums<Columns> sums;
  multiply_tile<How, false>(
      sums, first, last,
      [&](i64 k, int /*quad*/, int line, int along, float(&values)[4]) {
        fetch_seen<Groups, Depth>(window, images + group * Depth, window.locate(k + line), k + line < last, top + along,
                                  values);
        UNROLL for (int i = 0; i < 4; ++i) values[i] = top + along + i == kRows - 1 ? 1 : values[i];
      },
      [&](i64 k, int /*quad*/, int line, int along, float(&values)[4]) {
        fetch_dense(dy + group * Width, Groups * Width, k + line, last, left + along, Width, values);
      });
  sums.each([&](int half, int column, float sum) {
    const int row = sums.row(half);
    if (top + row < kRows && left + column < Width) partial[(matrix * kRows + top + row) * Width + left + column] = sum;
  });
}

// Sums the parts, eight warps to 32 elements, and writes them in PyTorch's order.
template <class T>
DEVICE void finish_filter_gradient(const float* partial, T* dweight, T* dbias, i64 parts, i64 groups, i64 taps,
                                   i64 depth, i64 width) {
  const i64 rows = taps * depth + 1;
  const i64 size = groups * rows * width;
  const i64 i = i64{blockIdx.x} * 32 + threadIdx.x % 32;
  float sum = 0;
  for (i64 part = threadIdx.x / 32; i < size && part < parts; part += 8) sum += partial[part * size + i];
  __shared__ float sums[256];
  sums[threadIdx.x] = sum;
  __syncthreads();
  if (i >= size || threadIdx.x >= 32) return;
  UNROLL for (int warp = 1; warp < 8; ++warp) sum += sums[32 * warp + threadIdx.x];
  const i64 row = i / width % rows;
  const i64 filter = i / width / rows * width + i % width;
  if (row == rows - 1)
    dbias[filter] = narrow<T>(sum);
  else
    dweight[(filter * depth + row % depth) * taps + row / depth] = narrow<T>(sum);
}
