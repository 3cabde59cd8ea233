// Reading (N, C, H, W) images between their pixels, by bilinear interpolation. Gradients reach both the images and the
// places. In a grid, (x, y) = (-1, -1) is the top left of the image and (1, 1) is its bottom right.
#pragma once

#include <heddle/autograd/ops/convolution.h>

namespace heddle {

// What lies outside the image.
enum class GridPadding : std::uint8_t { zeros, border, reflection };

struct GridSampleOptions {
  GridPadding padding_mode = GridPadding::zeros;
  bool align_corners = false;  // -1 and 1 are the centres of the corner pixels, and not their outer edges
};

// The grid is (N, height, width, 2), and the result is (N, C, height, width).
Tensor grid_sample(const Tensor& images, const Tensor& grid, GridSampleOptions options = {});

struct ResizeOptions {
  bool align_corners = false;
};

// The grid for a result of shape `size`, (N, C, height, width), that reads its (x, y) from theta (x, y, 1).
// theta is (N, 2, 3).
Tensor affine_grid(const Tensor& theta, const Shape& size, ResizeOptions options = {});

// Resizes, as PyTorch's mode "bilinear" does: with no smoothing first.
Tensor interpolate(const Tensor& images, Size2 size, ResizeOptions options = {});

}  // namespace heddle
