// Convolution and pooling over (N, C, H, W) images and (N, C, L) sequences. N may be left out.
// Results are channels-last in memory, which only their strides show.
#pragma once

#include <heddle/tensor/tensor.h>

#include <optional>

namespace heddle {

// One number for both height and width, or one for each. The 1-d ops take one number.
struct Size2 {
  Size2(int64_t both) : height(both), width(both) {}
  Size2(int64_t height, int64_t width) : height(height), width(width) {}
  bool operator==(const Size2&) const = default;

  int64_t height, width;
};

struct ConvOptions {
  Size2 stride = 1;
  Size2 padding = 0;
  Size2 dilation = 1;
  int64_t groups = 1;
};

// The weight is (out_channels, in_channels / groups, kernel...). The bias may be undefined.
Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});

struct PoolOptions {
  Size2 stride = 0;  // 0 means the kernel's size
  Size2 padding = 0;
  Size2 dilation = 1;             // of a max-pool
  bool ceil_mode = false;         // keep a last window that hangs over the edge
  bool count_include_pad = true;  // in an average's divisor
};

// A NaN wins its window, and the first of equal values takes the gradient.
Tensor max_pool1d(const Tensor& x, Size2 kernel, const PoolOptions& options = {});
Tensor max_pool2d(const Tensor& x, Size2 kernel, const PoolOptions& options = {});
Tensor avg_pool1d(const Tensor& x, Size2 kernel, const PoolOptions& options = {});
Tensor avg_pool2d(const Tensor& x, Size2 kernel, const PoolOptions& options = {});

// Windows are chosen to give a result of this size.
Tensor adaptive_max_pool1d(const Tensor& x, Size2 size);
Tensor adaptive_max_pool2d(const Tensor& x, Size2 size);
Tensor adaptive_avg_pool1d(const Tensor& x, Size2 size);
Tensor adaptive_avg_pool2d(const Tensor& x, Size2 size);

}  // namespace heddle
