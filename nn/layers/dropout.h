// Dropout: on in training mode, and off after eval().
#pragma once

#include <heddle/autograd/ops/activations.h>
#include <heddle/nn/module.h>

namespace heddle::nn {

class Dropout : public Module {
 public:
  explicit Dropout(double p = 0.5) : Module("Dropout"), p_(p) {
    if (!(p >= 0 && p <= 1)) throw Error("Dropout: the probability " + std::to_string(p) + " is not in [0, 1]");
  }

  Tensor operator()(const Tensor& x) const { return dropout(x, p_, training()); }

 private:
  double p_;
};

}  // namespace heddle::nn
