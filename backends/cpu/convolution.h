// What the two ways of convolving share. Both want filters as a matrix for each tap, with the results' channels last.
#pragma once

#include <heddle/backends/cpu/kernels.h>
#include <heddle/backends/cpu/partial_sums.h>
#include <heddle/backends/cpu/simd/images.h>

namespace heddle::cpu {

// The gradient of the input is a convolution too, of dy, with the filters' channels swapped. So a pass reads `in`
// and writes `out` whichever it is. For the gradient of the weight they are x and dy.
class Convolver {
 public:
  Convolver(const kind::Convolution& conv, const Launch& launch);

  // Element (tap, channel of a group of `in`, channel of `out`) is at (tap * depth + channel) * pitch + its own.
  float* packed_filters(const Frame& frame) const;
  // The reverse, for a gradient in that order, and the bias's gradient.
  void store_gradients(const float* filters, const float* bias, const Frame& frame) const;
  // Adds each channel's sum over some pixels of dy to `totals`.
  void sum_pixels(const float* dy, int64_t pixels, float* totals) const;
  const float* bias(const Frame& frame) const;

  const Launch& launch;
  kind::Pass pass;
  kind::Window window;
  int64_t groups;
  Images in, out;
  int64_t taps;
  int64_t depth;  // channels of `in` in a group
  int64_t width;  // channels of `out` in a group
  int64_t pitch;  // all the channels of `out`, padded to whole vectors
  const ProductLoops& loops = product_loops();
};

Kernel direct_convolution(const Convolver& conv);

bool is_plain_depthwise(const Convolver& conv);
Kernel depthwise_convolution(const Convolver& conv);
bool suits_winograd(const Convolver& conv);
Kernel winograd_convolution(const Convolver& conv);

}  // namespace heddle::cpu
