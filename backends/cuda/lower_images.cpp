// Convolution and pooling.
#include <heddle/backends/cuda/lower.h>
#include <heddle/tensor/check.h>

namespace heddle::cuda {
namespace {

using kind::Pass;

constexpr int64_t kThinChannels = 4;

// A Window of kernels/window.cuh.
std::string sliding(Arguments& arguments, const kind::Window& window, bool backward, const Shape& own,
                    const Shape& other) {
  const auto axis = [&](int d) {
    return message("Axis<{}, {}, {}, {}>", window.size[d], window.stride[d], window.padding[d], window.dilation[d]);
  };
  const std::string height = arguments.divisor(own[2]);
  const std::string width = arguments.divisor(own[3]);
  return message("Window<{}, {}, {}>{{{}}}", axis(0), axis(1), backward,
                 arguments.list(height, width, other[2], other[3]));
}

// A pass reads `in` and stands on the pixels of `out`. For the gradient of the weight they are x and dy.
struct Geometry {
  Geometry(const kind::Convolution& conv, const Operand& in, const Operand& out)
      : groups(conv.groups),
        taps(conv.window.size[0] * conv.window.size[1]),
        unpadded(in.shape()[1] / groups),
        depth(pads(in, out) ? round_up(unpadded, 4) : unpadded),
        width(out.shape()[1] / groups),
        pixels(out.shape().erasing(1).numel()),
        math(math_for(in.dtype, conv.tf32)),
        channels(message("{}, {}, {}", groups, depth, width)) {}

  // Three colours, say, are read much sooner as four.
  bool pads(const Operand& in, const Operand& out) const {
    return groups == 1 && in.shape()[1] > 2 && std::max(in.shape()[1], out.shape()[1]) > kThinChannels;
  }

  // `x` lists rows of channels.
  Operand padded(Task& task, const Operand& x) const {
    if (depth == unpadded) return x.layout.is_contiguous() ? x : dense_copy(task, x);
    const int64_t rows = x.shape().numel() / unpadded;
    Operand wider = task.scratch({rows, depth}, x.dtype);
    Arguments arguments(task);
    const std::string list = arguments.list(x, x.layout, wider, rows, unpadded, arguments.divisor(depth / 4));
    task.add_kernel("convolution.cuh", message("pad_rows({});", list), std::move(arguments),
                    threads_for(rows * depth / 4));
    return wider;
  }
  Operand padded_images(Task& task, Operand images) const {
    images.layout = Layout::dense(images.shape().numel());
    return padded(task, images);
  }

  int64_t groups, taps, unpadded, depth, width, pixels;
  std::string math, channels;  // template arguments
};

void lower_weight_gradient(const kind::Convolution& conv, const Launch& launch, Task& task) {
  const Operand& dy = launch.inputs[0];
  const Operand& x = launch.inputs[1];
  const Geometry g(conv, x, dy);
  const Operand images = g.padded_images(task, x);
  const int64_t rows = g.taps * g.depth + 1;
  const int64_t tiles = g.groups * ceil_div(rows, 32) * ceil_div(g.width, 32);
  // There are few tiles and many pixels, so the pixels are split until the device is full.
  const int64_t wanted = std::max<int64_t>(2 * task.gpu.driver->processors() / tiles, 1);
  const int64_t span = round_up(std::clamp<int64_t>(ceil_div(g.pixels, wanted), 256, 32768), 16);
  const int64_t parts = ceil_div(g.pixels, span);
  const Operand partial = task.scratch({parts, g.groups, rows, g.width}, DType::f32);

  Arguments arguments(task);
  const std::string list = arguments.list(sliding(arguments, conv.window, false, dy.shape(), x.shape()), images, dy,
                                          partial, g.pixels, span);
  task.add_kernel("convolution.cuh",
                  message("filter_gradient<{}, 8, {}, {}>({});", g.math, task.is_aligned(images) && task.is_aligned(dy),
                          g.channels, list),
                  std::move(arguments), {.blocks = parts * tiles, .resident = 2});
  Arguments finish(task);
  const std::string call = message("finish_filter_gradient<{}, {}>({});", g.taps, g.channels,
                                   finish.list(partial, launch.outputs[0], launch.outputs[1], parts, g.unpadded));
  task.add_kernel("convolution.cuh", call, std::move(finish), threads_for(8 * g.groups * rows * g.width));
}

}  // namespace

void lower(const kind::Convolution& conv, const Launch& launch, Task& task) {
  if (conv.pass == Pass::weight_gradient) return lower_weight_gradient(conv, launch, task);
  const bool backward = conv.pass == Pass::input_gradient;
  const Operand& in = launch.inputs[0];
  const Operand& out = launch.outputs[0];
  const Geometry g(conv, in, out);

  // PyTorch's order is (group, channel of y, channel of x, tap). A pass wants the channels that it reads last.
  Operand filters = launch.inputs[1];
  filters.layout = backward ? Layout::dense({g.groups, g.unpadded, g.width, g.taps}).permuted({0, 2, 3, 1})
                            : Layout::dense({g.groups, g.width, g.unpadded, g.taps}).permuted({0, 1, 3, 2});
  filters = g.padded(task, filters);
  const Operand images = g.padded_images(task, in);

  Arguments arguments(task);
  const std::string list = arguments.list(sliding(arguments, conv.window, backward, out.shape(), in.shape()), images,
                                          filters, launch.inputs.back(), launch.inputs.size() > 2, out, g.pixels);
  if (g.width <= kThinChannels && g.depth <= kThinChannels) {
    task.add_kernel("convolution.cuh", message("convolve_thin<{}>({});", g.channels, list), std::move(arguments),
                    threads_for(out.shape().numel()));
  } else {
    const Split split(task, ceil_div(g.pixels, 32) * g.groups * ceil_div(g.width, 32), g.taps * g.depth);
    const bool aligned = task.is_aligned(images) && task.is_aligned(filters) && task.is_aligned(launch.inputs.back());
    task.add_kernel("convolution.cuh",
                    message("convolve<{}, {}, {}, {}>({});", g.math, split.warps, aligned, g.channels, list),
                    std::move(arguments), split.grid);
  }
}

void lower(const kind::Pool& pool, const Launch& launch, Task& task) {
  const bool backward = pool.pass != Pass::forward;
  const Operand& in = launch.inputs[0];
  const Operand& out = launch.outputs[0];
  Arguments arguments(task);
  const std::string winners = pool.max ? arguments.pointer((backward ? launch.inputs : launch.outputs)[1]) : "nullptr";
  const int64_t pixels = out.shape().erasing(1).numel();
  const int64_t quads = ceil_div(out.shape()[1], 4);
  const std::string channels = message("{{{}}}", arguments.list(pixels, out.shape()[1], arguments.divisor(quads)));
  const std::string list =
      arguments.list(sliding(arguments, pool.window, backward, out.shape(), in.shape()), in, out, winners, channels);
  task.add_kernel("pool.cuh",
                  message("{}<{}, {}>({});", backward ? "unpool" : "pool", pool.max,
                          out.shape()[1] % 4 == 0 && task.is_aligned(in), list),
                  std::move(arguments), threads_for(pixels * quads));
}

}  // namespace heddle::cuda
