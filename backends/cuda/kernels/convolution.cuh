// Convolution as an implicit matrix product: a pixel's row holds what its window sees, tap by tap and channel by
// channel, and is fetched straight from the image. `Depth` and `Width` are a group's channels in what a pass reads
// and in what it writes. The gradient of the input is the forward pass through a backward window.
#pragma once

#include "product.cuh"
#include "window.cuh"

// Elements [k, k + 4) of a pixel's row. `images` points at the group's first channel.
template <bool Even, int Groups, int Depth, class Sliding, class T>
DEVICE Quad<T> fetch_seen(const Sliding& window, const T* images, const Look& from, bool exists, u32 k) {
  constexpr int kTogether = Depth % 4 == 0 ? 4 : 1;
  const T* origin = images + from.number * (Groups * Depth);
  Quad<T> quad{};
  UNROLL for (int i = 0; i < 4; i += kTogether) {
    const Look by = window.step((k + i) / Depth);
    const bool seen = exists & (k + i < Sliding::kTaps * Depth) & window.lands(from, by);
    const T* first = origin + (by.number * (Groups * Depth) + (k + i) % Depth);
    if constexpr (kTogether == 4)
      quad = load_quad<Even>(first, seen ? 4 : 0);
    else
      quad.put(i, seen ? *first : T{});
  }
  return quad;
}

// Rows of `depth` elements become rows of whole quads.
template <class T, int Rank>
DEVICE void pad_rows(const T* from, const Layout<Rank>& layout, T* to, i64 rows, i64 depth, const Divisor& quads) {
  i64 row = thread_number();
  const i64 first = 4 * quads.take_from(row);
  if (row >= rows) return;
  Quad<T> quad{};
  UNROLL for (int k = 0; k < 4; ++k)
      quad.put(k, first + k < depth ? from[layout.offset(row * depth + first + k)] : T{});
  reinterpret_cast<Quad<T>*>(to)[thread_number()] = quad;
}

// `filters` is (group, result's channel, tap, channel read).
template <Math How, int Split, bool Aligned, int Groups, int Depth, int Width, class Sliding, class T>
DEVICE void convolve(const Sliding& window, const T* images, const T* filters, const T* bias, bool biased, T* out,
                     i64 pixels) {
  constexpr int kLength = Sliding::kTaps * Depth;
  constexpr bool kEven = Aligned && Width % 4 == 0;
  constexpr int kAcross = (Width + 31) / 32;
  const u64 tile = tile_number<Split>();
  const int left = tile % kAcross * 32;
  const int group = tile / kAcross % Groups;
  const i64 top = tile / kAcross / Groups * 32;
  const auto seen = [&](int row) {
    struct {
      Look at[4];
    } own;
    Pixel pixel = window.locate(top + row);
    UNROLL for (int i = 0; i < 4; ++i, pixel = window.after(pixel)) own.at[i] = window.origin(pixel);
    return [&, own, count = quad_count(top + row, pixels)](int k) {
      Patch<true, T> patch;
      UNROLL for (int i = 0; i < 4; ++i) patch.quads[i] =
          fetch_seen<Aligned, Groups, Depth>(window, images + group * Depth, own.at[i], i < count, k);
      return patch;
    };
  };
  multiply<How, Split>(seen,
                       matrix_operand<true, (Aligned && kLength % 4 == 0)>(filters + i64{group} * Width * kLength,
                                                                           kLength, left, Width, kLength),
                       kLength, [&](int row, int column, float(&values)[4]) {
                         const int count = top + row < pixels ? quad_count<kEven>(left + column, Width) : 0;
                         const int channel = group * Width + left + column;
                         const Quad<T> added = load_quad<kEven>(bias + channel, biased ? count : 0);
                         UNROLL for (int k = 0; k < 4; ++k) values[k] += added[k];
                         store_quad<kEven>(out + (top + row) * (Groups * Width) + channel, count, values);
                       });
}

// With few channels a group, as in a depthwise layer, a tile would be nearly empty. One thread an element is faster.
template <int Groups, int Depth, int Width, class Sliding, class T>
DEVICE void convolve_thin(const Sliding& window, const T* images, const T* filters, const T* bias, bool biased, T* out,
                          i64 pixels) {
  const i64 i = thread_number();
  if (i >= pixels * (Groups * Width)) return;
  const int channel = i % (Groups * Width);
  const Look pixel = window.origin(window.locate(i / (Groups * Width)));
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
template <Math How, int Split, bool Aligned, int Groups, int Depth, int Width, class Sliding, class T>
DEVICE void filter_gradient(const Sliding& window, const T* images, const T* dy, float* partial, i64 pixels, i64 span) {
  constexpr int kRows = Sliding::kTaps * Depth + 1;
  constexpr bool kEven = Aligned && Width % 4 == 0;
  constexpr int kAcross = (Width + 31) / 32;
  constexpr int kDown = (kRows + 31) / 32;
  const int left = blockIdx.x % kAcross * 32;
  const int top = blockIdx.x / kAcross % kDown * 32;
  const u32 matrix = blockIdx.x / kAcross / kDown;
  const int group = matrix % Groups;
  const i64 first = matrix / Groups * span;
  const int depth = minimum(span, pixels - first);
  const auto seen = [&](int row) {
    return [&, row](int k) {
      Patch<false, T> patch;
      Pixel pixel = window.locate(first + k);
      UNROLL for (int i = 0; i < 4; ++i, pixel = window.after(pixel)) {
        patch.quads[i] = fetch_seen<Aligned, Groups, Depth>(window, images + group * Depth, window.origin(pixel),
                                                            k + i < depth, top + row);
        if (top + row == (kRows - 1) / 4 * 4) patch.quads[i].put((kRows - 1) % 4, narrow<T>(1.0F));
      }
      return patch;
    };
  };
  multiply<How, Split>(
      seen, matrix_operand<false, kEven>(dy + (first * Groups + group) * Width, Groups * Width, left, Width, depth),
      depth, [&](int row, int column, float(&values)[4]) {
        store_quad<kEven>(partial + (i64{matrix} * kRows + top + row) * Width + left + column,
                          top + row < kRows ? quad_count<kEven>(left + column, Width) : 0, values);
      });
}

// Sums the parts, eight threads to an element, and writes them in PyTorch's order.
template <int Taps, int Groups, int Depth, int Width, class T>
DEVICE void finish_filter_gradient(const float* partial, T* dweight, T* dbias, i64 parts, i64 unpadded) {
  constexpr i64 kRows = Taps * Depth + 1;
  const i64 size = Groups * kRows * Width;
  const i64 i = thread_number() / 8;
  float sum = 0;
  _Pragma("unroll 4") for (i64 part = i < size ? threadIdx.x % 8 : parts; part < parts; part += 8) sum +=
      partial[part * size + i];
  UNROLL for (int distance = 1; distance < 8; distance *= 2) sum += __shfl_xor_sync(~0U, sum, distance);
  if (i >= size || threadIdx.x % 8 != 0) return;
  const i64 row = i / Width % kRows;
  const i64 filter = i / Width / kRows * Width + i % Width;
  if (row == kRows - 1)
    dbias[filter] = narrow<T>(sum);
  else if (row % Depth < unpadded)
    dweight[(filter * unpadded + row % Depth) * Taps + row / Depth] = narrow<T>(sum);
}
