// Convolution as a product that reads its windows in place: a row of output pixels is the micro-kernel's rows, and
// each tap is one of its segments. Only a band of the image is copied, to give it its border of zeros.
#include <heddle/backends/cpu/convolution.h>

namespace heddle::cpu {
namespace {

using kind::Pass;

constexpr int64_t kBandFloats = 32 << 10;

// One direction of a sweep. Output i lies at first + i step, and its tap t reads the input at i stride + shifts[t].
struct Axis {
  int64_t count, first, step, stride;
  std::vector<int64_t> taps, shifts;

  int64_t low() const { return shifts.empty() ? 0 : *std::min_element(shifts.begin(), shifts.end()); }
  int64_t high() const { return shifts.empty() ? 0 : *std::max_element(shifts.begin(), shifts.end()); }
  int64_t span(int64_t outputs) const { return (outputs - 1) * stride + high() - low() + 1; }
};

// Backward through a stride of s, the inputs fall into s phases, each reached by its own taps at a stride of 1.
std::vector<Axis> axes_of(const Convolver& conv, int axis) {
  const bool backward = conv.pass == Pass::input_gradient;
  const int64_t size = axis == 0 ? conv.out.height : conv.out.width;
  const int64_t stride = conv.window.stride[axis];
  std::vector<Axis> axes;
  for (int64_t phase = 0; phase < (backward ? std::min(stride, size) : 1); ++phase) {
    Axis& made =
        axes.emplace_back(backward ? Axis{ceil_div(size - phase, stride), phase, stride, 1} : Axis{size, 0, 1, stride});
    for (int64_t tap = 0; tap < conv.window.size[axis]; ++tap) {
      const int64_t shift = tap * conv.window.dilation[axis] - conv.window.padding[axis];
      if (backward && (phase - shift) % stride != 0) continue;
      made.taps.push_back(tap);
      made.shifts.push_back(backward ? (phase - shift) / stride : shift);
    }
  }
  return axes;
}

// One pass over the images, in bands of output rows.
class Sweep {
 public:
  Sweep(const Convolver& conv, Axis down, Axis across)
      : conv_(conv),
        down_(std::move(down)),
        across_(std::move(across)),
        depthwise_(conv.depth == 1 && conv.width == 1),
        pixel_(depthwise_ && conv.in.channels > conv.loops.lanes ? conv.pitch : conv.in.channels),
        row_(across_.span(across_.count) * pixel_) {
    // Taps that lie side by side in memory are one segment, which matters when there are only three channels. With one
    // channel to a filter, it is enough that they are evenly spaced.
    const bool dense = conv.groups == 1 && conv.window.dilation[1] == 1 && conv.pass != Pass::input_gradient;
    if (dense || depthwise_) run_ = std::max<int64_t>(std::ssize(across_.taps), 1);
    if (depthwise_ && run_ > 1)
      next_ = {(across_.shifts[1] - across_.shifts[0]) * pixel_, (across_.taps[1] - across_.taps[0]) * conv.pitch};
    for (size_t y = 0; y < down_.taps.size(); ++y) {
      for (size_t x = 0; x < across_.taps.size(); x += run_) {
        segments_.push_back({(down_.shifts[y] - down_.low()) * row_ + (across_.shifts[x] - across_.low()) * pixel_,
                             (down_.taps[y] * conv.window.size[1] + across_.taps[x]) * conv.depth * conv.pitch});
      }
    }
    const int64_t per_row = std::max(row_ * down_.stride, across_.count * conv.out.channels);
    const int64_t for_threads = ceil_div(thread_count(), conv.out.count);
    band_ = ceil_div(down_.count, std::max(ceil_div(down_.count * per_row, kBandFloats), for_threads));
    bands_ = ceil_div(down_.count, band_);
    for (int64_t y = 0; y < band_; ++y)
      band_rows_.push_back({y * down_.stride * row_, y * conv.out.width * conv.out.channels});
  }

  int64_t units() const { return conv_.out.count * bands_; }
  int64_t cost() const {
    return conv_.out.count * down_.count * across_.count * conv_.pitch *
           (1 + std::ssize(segments_) * run_ * conv_.depth) / 8;
  }

  void convolve(int64_t unit, const float* x, const float* filters, const float* bias, float* y) const {
    const Band band = stage(unit, x);
    const Images& out = conv_.out;
    // A panel of the filters meets the whole band while it is in the cache. Panels are even, since a sliver is slow.
    const int64_t panels = ceil_div(conv_.width, conv_.loops.panel_width);
    const int64_t panel = depthwise_ ? out.channels : round_up(ceil_div(conv_.width, panels), conv_.loops.lanes);
    for (int64_t column = 0; column < out.channels;) {
      const int64_t group = column / conv_.width;
      const int64_t columns = depthwise_ ? panel : std::min(panel, (group + 1) * conv_.width - column);
      for (int64_t i = 0; i < band.rows; ++i) {
        const int64_t pixel =
            band.image * out.pixels() + (down_.first + (band.row + i) * down_.step) * out.width + across_.first;
        multiply({.rows = across_.count,
                  .columns = columns,
                  .depth = run_ * conv_.depth,
                  .a = band.data + band_rows_[i].a + group * conv_.depth,
                  .a_row = across_.stride * pixel_,
                  .a_depth = next_.a,
                  .b = filters + column,
                  .b_depth = next_.b,
                  .c = y + pixel * out.channels + column,
                  .c_row = across_.step * out.channels,
                  .bias = bias != nullptr ? bias + column : nullptr,
                  .segments = segments_});
      }
      column += columns;
    }
  }

  // The same product turned round: a segment's taps are the rows, and the band's pixels are the depth.
  void add_gradients(int64_t unit, const float* x, const float* dy, float* filters, float* bias) const {
    const Band band = stage(unit, x);
    const Images& out = conv_.out;
    dy += band.image * out.size() + band.row * out.width * out.channels;
    for (const Segment& segment : segments_) {
      for (int64_t group = 0; group < (depthwise_ ? 1 : conv_.groups); ++group) {
        multiply({.rows = run_ * conv_.depth,
                  .columns = depthwise_ ? out.channels : conv_.width,
                  .depth = out.width,
                  .a = band.data + segment.a + group * conv_.depth,
                  .a_row = next_.a,
                  .a_depth = across_.stride * pixel_,
                  .b = dy + group * conv_.width,
                  .b_depth = out.channels,
                  .c = filters + segment.b + group * conv_.width,
                  .c_row = conv_.pitch,
                  .accumulate = true,
                  .segments = std::span(band_rows_).first(band.rows)});
      }
    }
    conv_.sum_pixels(dy, band.rows * out.width, bias);
  }

 private:
  struct Band {
    int64_t image, row, rows;
    const float* data;
  };

  void multiply(const Product& product) const {
    (depthwise_ ? conv_.loops.multiply_channels : conv_.loops.multiply)(product);
  }

  Band stage(int64_t unit, const float* x) const {
    const Images& in = conv_.in;
    const int64_t image = unit / bands_;
    const int64_t row = unit % bands_ * band_;
    const int64_t rows = std::min(band_, down_.count - row);
    const int64_t top = row * down_.stride + down_.low();
    const int64_t left = across_.low() * pixel_;
    const int64_t begin = std::clamp<int64_t>(-left, 0, row_);
    const int64_t end = std::clamp<int64_t>(in.width * pixel_ - left, begin, row_);
    const int64_t height = down_.span(rows);
    float* staged = scratch(Scratch::left, height * row_);
    for (int64_t y = 0; y < height; ++y) {
      float* to = staged + y * row_;
      const bool inside = top + y >= 0 && top + y < in.height && begin < end;
      std::fill(to, to + (inside ? begin : end), 0.0F);
      if (inside) {
        const float* from = x + image * in.size() + ((top + y) * in.width + (left + begin) / pixel_) * in.channels;
        if (pixel_ == in.channels)
          std::copy_n(from, end - begin, to + begin);
        else
          conv_.loops.copy({from, in.channels, 1}, (end - begin) / pixel_, in.channels, to + begin, pixel_);
      }
      std::fill(to + end, to + row_, 0.0F);
    }
    return {image, row, rows, staged};
  }

  Convolver conv_;
  Axis down_, across_;
  bool depthwise_;
  int64_t pixel_, row_;           // their floats in a staged band. Channels that are read as vectors are aligned.
  int64_t run_ = 1;               // taps in a segment
  Segment next_{1, conv_.pitch};  // the step within one
  int64_t band_ = 0, bands_ = 0;
  std::vector<Segment> segments_;   // where each run of taps lies in a band and in the filters
  std::vector<Segment> band_rows_;  // where each output row starts in a band and in dy
};

}  // namespace

Kernel direct_convolution(const Convolver& conv) {
  std::vector<Sweep> sweeps;
  for (const Axis& down : axes_of(conv, 0)) {
    for (const Axis& across : axes_of(conv, 1)) sweeps.emplace_back(conv, down, across);
  }
  if (conv.pass == Pass::weight_gradient) {
    return [conv, sweep = sweeps[0], size = conv.taps * conv.depth * conv.pitch](const Frame& frame) {
      const float* sums = sum_in_parallel(
          sweep.units(), sweep.cost(), size + conv.pitch, [&](int64_t first, int64_t last, float* totals) {
            for (int64_t unit = first; unit < last; ++unit) {
              sweep.add_gradients(unit, frame.data<float>(conv.launch.inputs[1]),
                                  frame.data<float>(conv.launch.inputs[0]), totals, totals + size);
            }
          });
      conv.store_gradients(sums, sums + size, frame);
    };
  }
  return [conv, sweeps = std::move(sweeps)](const Frame& frame) {
    const float* filters = conv.packed_filters(frame);
    for (const Sweep& sweep : sweeps) {
      parallel_ranges(sweep.units(), tasks_for(sweep.cost(), 16), [&](int64_t first, int64_t last) {
        for (int64_t unit = first; unit < last; ++unit) {
          sweep.convolve(unit, frame.data<float>(conv.launch.inputs[0]), filters, conv.bias(frame),
                         frame.data<float>(conv.launch.outputs[0]));
        }
      });
    }
  };
}

}  // namespace heddle::cpu
