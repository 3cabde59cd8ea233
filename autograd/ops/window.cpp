// The geometry of a sliding window.
#include <heddle/autograd/ops/join.h>
#include <heddle/autograd/ops/window.h>
#include <heddle/tensor/check.h>

namespace heddle {
namespace {

int64_t extent(const Window& window, int axis) { return (window.size[axis] - 1) * window.dilation[axis] + 1; }

}  // namespace

Window make_window(const char* op, Size2 size, Size2 stride, Size2 padding, Size2 dilation) {
  const auto pair = [&](const char* what, Size2 value, int64_t least) {
    require(std::min(value.height, value.width) >= least && std::max(value.height, value.width) <= INT32_MAX,
            "{}: the {} ({}, {}) must be from {} to {}", op, what, value.height, value.width, least, INT32_MAX);
    return std::array{value.height, value.width};
  };
  return {pair("kernel", size, 1), pair("stride", stride, 1), pair("padding", padding, 0),
          pair("dilation", dilation, 1)};
}

Shape slide(const char* op, const Window& window, const Shape& input, bool ceil_mode) {
  Shape result = input;
  for (const int axis : {0, 1}) {
    const int64_t size = input[2 + axis];
    const int64_t stride = window.stride[axis];
    const int64_t room = size + 2 * window.padding[axis] - extent(window, axis) + (ceil_mode ? stride - 1 : 0);
    require(
        size > 0 && room >= 0,
        "{}: a window of {} does not fit a {} of {} with padding {}; use more padding, or fewer layers that shrink it",
        op, extent(window, axis), axis == 0 ? "height" : "width", size, window.padding[axis]);
    int64_t steps = room / stride;
    if (ceil_mode && steps * stride >= size + window.padding[axis]) --steps;  // no window starts in the far padding
    result[2 + axis] = steps + 1;
  }
  return result;
}

Tensor window_taps(const Tensor& x, const Window& window, const Shape& result, Scalar fill) {
  const auto span = [&](int axis) { return (result[2 + axis] - 1) * window.stride[axis] + 1; };
  const auto after = [&](int axis) {
    return std::max<int64_t>(span(axis) - 1 + extent(window, axis) - window.padding[axis] - x.size(2 + axis), 0);
  };
  const Tensor padded = pad(x, {window.padding[1], after(1), window.padding[0], after(0)}, {.value = fill});
  const auto shifted = [&](const Tensor& image, int axis, int64_t tap) {
    const int64_t start = tap * window.dilation[axis];
    return image.slice(2 + axis, start, start + span(axis), window.stride[axis]);
  };
  std::vector<Tensor> taps;
  for (int64_t row = 0; row < window.size[0]; ++row) {
    const Tensor rows = shifted(padded, 0, row);
    for (int64_t column = 0; column < window.size[1]; ++column) taps.push_back(shifted(rows, 1, column));
  }
  return stack(taps, 2);
}

Tensor allocate_channels_last(const Shape& shape, TensorOptions options) {
  shape.checked_numel("tensor");
  return Tensor::allocate_as(Layout::dense(shape, {0, 2, 3, 1}), options);
}

Tensor channels_last(const Tensor& x) {
  if (x.layout().permuted({0, 2, 3, 1}).is_contiguous()) return x;
  return x.permute({0, 2, 3, 1}).contiguous().permute({0, 3, 1, 2});
}

Tensor as_images(const char* op, const Tensor& x, int spatial, const std::function<Tensor(const Tensor&)>& function) {
  const bool batched = x.dim() == spatial + 2;
  require(batched || x.dim() == spatial + 1, "{}: the input {} is not {}", op, x.shape(),
          spatial == 1 ? "(N, C, L)" : "(N, C, H, W)");
  const Tensor batch = batched ? x : x.unsqueeze(0);
  const Tensor result = spatial == 1 ? function(batch.unsqueeze(2)).squeeze(2) : function(batch);
  return batched ? result : result.squeeze(0);
}

Size2 as_width(const char* op, Size2 size, int64_t height) {
  require(size.height == size.width, "{}: takes one number, not the pair ({}, {})", op, size.height, size.width);
  return {height, size.width};
}

}  // namespace heddle
