// Convolution with fewer multiplies. A 4×4 tile of outputs takes 64 for each pair of channels with a 5×5 filter, not
// 400, and 36 with a 3×3 filter, not 144. Tiles are spread into points, each point is one small matrix product over
// the channels, and the results are collected again. A block of tiles goes through all three in the second cache.
#include <heddle/backends/cpu/convolution.h>
#include <heddle/backends/cpu/simd/instructions.h>
#include <heddle/backends/cpu/simd/winograd.h>

namespace heddle::cpu {
namespace {

using kind::Pass;

constexpr int64_t kMinChannels = 16;  // with fewer, the transforms cost more than they save
constexpr int64_t kMinTiles = 16;     // likewise for the filters' transform

int64_t tiles_in(const Images& out) { return ceil_div(out.height, kWinogradTile) * ceil_div(out.width, kWinogradTile); }

class Winograd {
 public:
  explicit Winograd(const Convolver& conv)
      : conv_(conv),
        size_(static_cast<int>(conv.window.size[0])),
        side_(size_ + kWinogradTile - 1),
        points_(side_ * side_),
        transforms_(winograd_loops(size_)),
        tiles_(conv.out.count * tiles_in(conv.out)),
        in_pitch_(round_up(conv.in.channels, kBlock)),
        filter_stride_(odd_lines(conv.depth * conv.pitch)),
        cost_(tiles_ * points_ * conv.depth * conv.pitch / 8) {
    // Large filters come from the third cache for each block, so their blocks are longer.
    const int64_t most = points_ * filter_stride_ > (128 << 10) ? 48 : 24;
    block_ = std::min(most, ceil_div(tiles_, thread_count()));
    in_stride_ = odd_lines(block_ * in_pitch_);
    out_stride_ = odd_lines(block_ * conv.pitch);
  }

  void convolve(const Frame& frame) const {
    const float* filters = spread_filters(frame);
    const float* bias = conv_.bias(frame);
    parallel_ranges(ceil_div(tiles_, block_), tasks_for(cost_, 16), [&](int64_t first, int64_t last) {
      float* sums = scratch(Scratch::result, points_ * out_stride_);
      for (int64_t start = first * block_; start < std::min(last * block_, tiles_); start += block_) {
        const int64_t count = std::min(block_, tiles_ - start);
        const float* inputs = spread_inputs(frame.data<float>(conv_.launch.inputs[0]), start, count);
        for (int64_t point = 0; point < points_; ++point) {
          conv_.loops.multiply({.rows = count,
                                .columns = conv_.pitch,
                                .depth = conv_.depth,
                                .a = inputs + point * in_stride_,
                                .a_row = in_pitch_,
                                .a_depth = 1,
                                .b = filters + point * filter_stride_,
                                .b_depth = conv_.pitch,
                                .c = sums + point * out_stride_,
                                .c_row = conv_.pitch});
        }
        for (int64_t i = 0; i < count; ++i) {
          transforms_.collect_output(sums + i * conv_.pitch, out_stride_, conv_.out.channels, bias,
                                     output_patch(frame.data<float>(conv_.launch.outputs[0]), start + i));
        }
      }
    });
  }

  // The transpose of the above: x and dy are both spread, multiplied over the tiles, and collected into filters.
  void weight_gradient(const Frame& frame) const {
    const int64_t size = points_ * filter_stride_;
    const float* sums =
        sum_in_parallel(tiles_, cost_, size + conv_.pitch, [&](int64_t first, int64_t last, float* totals) {
          float* outputs = scratch(Scratch::result, points_ * out_stride_);
          for (int64_t start = first; start < last; start += block_) {
            const int64_t count = std::min(block_, last - start);
            const float* inputs = spread_inputs(frame.data<float>(conv_.launch.inputs[1]), start, count);
            for (int64_t i = 0; i < count; ++i) {
              transforms_.spread_output(output_patch(frame.data<float>(conv_.launch.inputs[0]), start + i),
                                        conv_.out.channels, outputs + i * conv_.pitch, out_stride_);
            }
            for (int64_t point = 0; point < points_; ++point) {
              conv_.loops.multiply({.rows = conv_.depth,
                                    .columns = conv_.out.channels,
                                    .depth = count,
                                    .a = inputs + point * in_stride_,
                                    .a_row = 1,
                                    .a_depth = in_pitch_,
                                    .b = outputs + point * out_stride_,
                                    .b_depth = conv_.pitch,
                                    .c = totals + point * filter_stride_,
                                    .c_row = conv_.pitch,
                                    .accumulate = true});
            }
            // A polynomial's value at 1 is the sum of its coefficients, so point (1, 1) holds each tile's sum of dy.
            const float* tile_sums = outputs + (side_ + 1) * out_stride_;
            for (int64_t i = 0; i < count; ++i)
              conv_.loops.add(tile_sums + i * conv_.pitch, conv_.out.channels, totals + size);
          }
        });
    float* filters = scratch(Scratch::weights, conv_.taps * conv_.depth * conv_.pitch);
    for_filter_rows([&](int64_t start, int64_t length) {
      transforms_.collect_filter(sums + start, filter_stride_, length, nullptr, filter_patch(filters + start, false));
    });
    conv_.store_gradients(filters, sums + size, frame);
  }

 private:
  // An odd number of cache lines between points keeps one tile's points out of each other's cache sets.
  static int64_t odd_lines(int64_t floats) { return (ceil_div(floats, kBlock) | 1) * kBlock; }

  // The square of `side` pixels that starts `padding` before a tile's corner.
  Patch patch(float* data, const Images& images, int64_t tile, std::array<int64_t, 2> padding, int side) const {
    const int64_t across = ceil_div(conv_.out.width, kWinogradTile);
    const int64_t per_image = tiles_in(conv_.out);
    const int64_t y = tile % per_image / across * kWinogradTile - padding[0];
    const int64_t x = tile % across * kWinogradTile - padding[1];
    const auto bound = [side](int64_t limit) { return static_cast<int>(std::clamp<int64_t>(limit, 0, side)); };
    return {data,
            tile / per_image * images.size() + (y * images.width + x) * images.channels,
            images.width * images.channels,
            images.channels,
            bound(-y),
            bound(images.height - y),
            bound(-x),
            bound(images.width - x)};
  }
  Patch output_patch(float* data, int64_t tile) const { return patch(data, conv_.out, tile, {0, 0}, kWinogradTile); }

  // The filters are one patch, whose channels are all the pairs of channels.
  Patch filter_patch(float* packed, bool flipped) const {
    const int64_t tap = (flipped ? -1 : 1) * conv_.depth * conv_.pitch;
    return {packed, flipped ? (1 - conv_.taps) * tap : 0, size_ * tap, tap, 0, size_, 0, size_};
  }

  template <class Body>
  void for_filter_rows(const Body& body) const {
    parallel_ranges(conv_.depth, tasks_for(points_ * filter_stride_),
                    [&](int64_t first, int64_t last) { body(first * conv_.pitch, (last - first) * conv_.pitch); });
  }

  const float* spread_filters(const Frame& frame) const {
    float* packed = conv_.packed_filters(frame);
    float* points = scratch(Scratch::points, points_ * filter_stride_);
    for_filter_rows([&](int64_t start, int64_t length) {
      transforms_.spread_filter(filter_patch(packed + start, conv_.pass == Pass::input_gradient), length,
                                points + start, filter_stride_);
    });
    return points;
  }

  const float* spread_inputs(float* x, int64_t start, int64_t count) const {
    std::array padding = conv_.window.padding;
    if (conv_.pass == Pass::input_gradient) padding = {size_ - 1 - padding[0], size_ - 1 - padding[1]};
    float* points = scratch(Scratch::left, points_ * in_stride_);
    for (int64_t i = 0; i < count; ++i) {
      transforms_.spread_input(patch(x, conv_.in, start + i, padding, side_), conv_.in.channels, points + i * in_pitch_,
                               in_stride_);
    }
    return points;
  }

  Convolver conv_;
  int size_, side_, points_;  // of a filter's side, of an input tile's side, and in a tile
  const WinogradLoops& transforms_;
  int64_t tiles_, in_pitch_, filter_stride_, cost_;
  int64_t block_ = 0, in_stride_ = 0, out_stride_ = 0;
};

}  // namespace

bool suits_winograd(const Convolver& conv) {
  const auto& [size, stride, padding, dilation] = conv.window;
  constexpr std::array<int64_t, 2> kOnes{1, 1};
  if (size[0] != size[1] || (size[0] != 3 && size[0] != 5) || stride != kOnes || dilation != kOnes || conv.groups != 1)
    return false;
  const bool tiles_are_filled = 2 * conv.out.pixels() >= tiles_in(conv.out) * kWinogradTile * kWinogradTile;
  return std::min(conv.depth, conv.width) >= kMinChannels && conv.out.count * tiles_in(conv.out) >= kMinTiles &&
         tiles_are_filled;
}

Kernel winograd_convolution(const Convolver& conv) {
  const auto run = conv.pass == Pass::weight_gradient ? &Winograd::weight_gradient : &Winograd::convolve;
  return [run, winograd = Winograd(conv)](const Frame& frame) { (winograd.*run)(frame); };
}

}  // namespace heddle::cpu
