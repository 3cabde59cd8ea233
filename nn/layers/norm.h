// LayerNorm, RMSNorm and BatchNorm.
#pragma once

#include <heddle/autograd/ops/create.h>
#include <heddle/autograd/ops/math.h>
#include <heddle/autograd/ops/norm.h>
#include <heddle/nn/module.h>

namespace heddle::nn {

struct LayerNormOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;
  bool bias = true;
};

class LayerNorm : public Module {
 public:
  explicit LayerNorm(const Shape& shape, LayerNormOptions options = {})
      : Module("LayerNorm" + to_string(shape)), shape_(shape), eps_(options.eps) {
    if (options.elementwise_affine) weight = add("weight", ones(shape));
    if (options.elementwise_affine && options.bias) bias = add("bias", zeros(shape));
  }

  Tensor operator()(const Tensor& x) const { return layer_norm(x, shape_, weight, bias, eps_); }

  Parameter weight, bias;

 private:
  Shape shape_;
  double eps_;
};

// Zhang and Sennrich (2019).
class RMSNorm : public Module {
 public:
  explicit RMSNorm(int64_t width, double eps = 1e-6)
      : Module("RMSNorm" + to_string(Shape{width})), weight(add("weight", ones(width))), eps_(eps) {}

  Tensor operator()(const Tensor& x) const { return rms_norm(x, weight, eps_); }

  Parameter weight;

 private:
  double eps_;
};

struct BatchNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  bool affine = true;
  bool track_running_stats = true;  // otherwise the batch's statistics serve in evaluation too
};

// For (N, C, ...) with any number of further dimensions.
class BatchNorm : public Module {
 public:
  explicit BatchNorm(int64_t channels, BatchNormOptions options = {})
      : Module("BatchNorm" + to_string(Shape{channels})), options_(options) {
    if (options.affine) {
      weight = add("weight", ones(channels));
      bias = add("bias", zeros(channels));
    }
    if (options.track_running_stats) {
      running_mean = add_buffer("running_mean", zeros(channels));
      running_var = add_buffer("running_var", ones(channels));
      num_batches_tracked = add_buffer("num_batches_tracked", tensor(0));
    }
  }

  Tensor operator()(const Tensor& x) const {
    const bool tracks = options_.track_running_stats;
    Tensor y =
        batch_norm(x, running_mean, running_var, weight, bias, training() || !tracks, options_.momentum, options_.eps);
    if (training() && tracks) num_batches_tracked.assign(num_batches_tracked + 1);
    return y;
  }

  Parameter weight, bias, running_mean, running_var, num_batches_tracked;

 private:
  BatchNormOptions options_;
};

using BatchNorm1d = BatchNorm;
using BatchNorm2d = BatchNorm;

}  // namespace heddle::nn
