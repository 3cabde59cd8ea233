// One gather fetches the four pixels round each place, and a weighted sum joins them. So the gradients, of any order,
// come from those ops.
#include <heddle/autograd/ops/create.h>
#include <heddle/autograd/ops/fused.h>
#include <heddle/autograd/ops/index.h>
#include <heddle/autograd/ops/join.h>
#include <heddle/autograd/ops/math.h>
#include <heddle/autograd/ops/sample.h>
#include <heddle/tensor/check.h>

namespace heddle {
namespace {

void check_images(const char* op, const Tensor& images) {
  check_floating(op, images);
  require(images.dim() == 4 && images.size(2) > 0 && images.size(3) > 0,
          "{}: the images are {}, not (N, C, H, W) with one pixel or more", op, images.shape());
}

// The pixel before each place and the one after it, along the dimension in which `sides` holds 0 and 1.
struct Neighbours {
  Tensor index, weight;
};

Neighbours neighbours(const Tensor& places, int64_t size, const Shape& sides) {
  const Tensor side = arange(2, places.device()).reshape(sides);
  const Tensor inside = clamp(places, 0, size - 1).unflatten(0, {places.size(0), 1, 1, 1});
  const Tensor before = floor(inside.detach());
  // The index of a NaN is clamped too, and its weight keeps the NaN.
  return {clamp(before.to(DType::i64) + side, 0, size - 1), where(side == 0, 1 - (inside - before), inside - before)};
}

// Rows and columns count pixels, and broadcast to (N, height, width). Past the edge, the edge repeats.
Tensor sample(const Tensor& images, const Tensor& rows, const Tensor& columns) {
  const Neighbours y = neighbours(rows, images.size(2), {2, 1, 1, 1});
  const Neighbours x = neighbours(columns, images.size(3), {2, 1, 1});
  const Tensor index = y.index * images.size(3) + x.index;  // (N, 1, 2, 2, height, width)
  const Shape corners = index.shape().slice(2, 6);
  const Tensor pixels =
      gather(images.flatten(2), 2, index.flatten(2).expand({images.size(0), images.size(1), corners.numel()}));
  return (pixels.unflatten(2, corners) * (y.weight * x.weight)).sum({2, 3}).to(images.dtype());
}

// From a grid's coordinates to pixels.
Tensor to_pixels(Tensor places, int64_t size, GridSampleOptions options) {
  if (options.padding_mode == GridPadding::reflection) places = 1 - abs((places + 1) % 4 - 2);
  return places * (static_cast<double>(options.align_corners ? size - 1 : size) / 2) +
         static_cast<double>(size - 1) / 2;
}

// A grid's coordinates of `size` pixels.
Tensor centres(int64_t size, ResizeOptions options, TensorOptions kind) {
  const double last = options.align_corners && size > 1 ? 1 : 1 - 1 / static_cast<double>(size);
  return linspace(-last, last, size, kind);
}

}  // namespace

Tensor grid_sample(const Tensor& images, const Tensor& grid, GridSampleOptions options) {
  check_images("grid_sample", images);
  require(is_floating(grid.dtype()) && grid.dim() == 4 && grid.size(0) == images.size(0) && grid.size(3) == 2,
          "grid_sample: the grid is {} {}, but images of shape {} need real numbers of shape ({}, height, width, 2)",
          grid.dtype(), grid.shape(), images.shape(), images.size(0));
  const Tensor rows = to_pixels(widen(grid).select(3, 1), images.size(2), options);
  const Tensor columns = to_pixels(widen(grid).select(3, 0), images.size(3), options);
  if (options.padding_mode != GridPadding::zeros) return sample(images, rows, columns);
  return sample(pad(images, {1, 1, 1, 1}), rows + 1, columns + 1);
}

Tensor affine_grid(const Tensor& theta, const Shape& size, ResizeOptions options) {
  check_floating("affine_grid", theta);
  require(size.size() == 4 && size[2] > 0 && size[3] > 0 && theta.shape() == Shape{size[0], 2, 3},
          "affine_grid: theta is {} and the size is {}, not (N, 2, 3) and (N, C, height, width)", theta.shape(), size);
  // Not a matrix product, which Precision::bf16 would round to worse than a pixel.
  const Tensor wide = widen(theta).reshape({size[0], 2, 3, 1, 1});
  const Tensor x = centres(size[3], options, wide.options());
  const Tensor y = centres(size[2], options, wide.options()).unsqueeze(1);
  return (wide.select(2, 0) * x + (wide.select(2, 1) * y + wide.select(2, 2))).permute({0, 2, 3, 1});
}

Tensor interpolate(const Tensor& images, Size2 size, ResizeOptions options) {
  check_images("interpolate", images);
  require(size.height > 0 && size.width > 0, "interpolate: the size ({}, {}) is not positive", size.height, size.width);
  const auto places = [&](int64_t from, int64_t to) {
    const double first = options.align_corners ? 0 : (static_cast<double>(from) / static_cast<double>(to) - 1) / 2;
    return linspace(first, static_cast<double>(from - 1) - first, to, {widened(images.dtype()), images.device()});
  };
  return sample(images, places(images.size(2), size.height).reshape({1, -1, 1}),
                places(images.size(3), size.width).reshape({1, 1, -1}));
}

}  // namespace heddle
