// Starting values for weights.
#pragma once

#include <heddle/autograd/ops/create.h>
#include <heddle/autograd/ops/math.h>

#include <cmath>

namespace heddle::nn::init {

inline Tensor uniform(const Shape& shape, double low, double high) { return low + rand(shape) * (high - low); }
inline Tensor normal(const Shape& shape, double mean, double deviation) { return mean + randn(shape) * deviation; }

// PyTorch's default for the weights and biases of Linear and Conv: uniform within 1 / sqrt(fan_in).
inline Tensor fan_in_uniform(const Shape& shape, int64_t fan_in) {
  const double bound = fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0;
  return uniform(shape, -bound, bound);
}

// Glorot and Bengio (2010), for a weight of shape (out, in, ...).
inline Tensor xavier_uniform(const Shape& shape, double gain = 1) {
  const double bound = gain * std::sqrt(6.0 / static_cast<double>(shape.erasing(0).numel() + shape.erasing(1).numel()));
  return uniform(shape, -bound, bound);
}

// He et al. (2015), for a weight of shape (out, in, ...) before a ReLU.
inline Tensor kaiming_normal(const Shape& shape) {
  return normal(shape, 0, std::sqrt(2.0 / static_cast<double>(shape.erasing(0).numel())));
}

}  // namespace heddle::nn::init
