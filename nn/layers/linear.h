// Linear: y = x Wᵀ + b.
#pragma once

#include <heddle/autograd/ops/matmul.h>
#include <heddle/nn/layers/init.h>
#include <heddle/nn/module.h>

namespace heddle::nn {

struct LinearOptions {
  bool bias = true;
};

struct Linear : Module {
  Linear(int64_t in_features, int64_t out_features, LinearOptions options = {})
      : Module("Linear" + to_string(Shape{in_features, out_features})),
        weight(add("weight", init::fan_in_uniform({out_features, in_features}, in_features))),
        bias(options.bias ? add("bias", init::fan_in_uniform({out_features}, in_features)) : Parameter()) {}

  Tensor operator()(const Tensor& x) const { return linear(x, weight, bias); }

  Parameter weight, bias;
};

}  // namespace heddle::nn
