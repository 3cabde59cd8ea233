// Normalisation. Any weight or bias may be undefined.
#pragma once

#include <heddle/tensor/tensor.h>

namespace heddle {

// Gives each block of the last dimensions, which are `normalized_shape`, mean 0 and variance 1, then scales and shifts.
Tensor layer_norm(const Tensor& input, const Shape& normalized_shape, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);

// Divides the last dimension by its root mean square, then scales it.
Tensor rms_norm(const Tensor& input, const Tensor& weight = {}, double eps = 1e-6);

// As layer_norm, for each channel of (N, C, ...). In training it uses the batch's statistics, and moves the running
// ones, if it is given any, towards them. Otherwise it uses the running ones.
Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight = {},
                  const Tensor& bias = {}, bool training = false, double momentum = 0.1, double eps = 1e-5);

// x divided by its Euclidean length along dim.
Tensor normalize(const Tensor& x, int64_t dim = 1, double eps = 1e-12);

}  // namespace heddle
