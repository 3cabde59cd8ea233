// Stochastic gradient descent, with PyTorch's forms of momentum and weight decay.
#pragma once

#include <heddle/nn/optim/optimizer.h>

namespace heddle::optim {

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  bool keep_grads = false;  // leave the gradients readable after step()

  void check() const;
};

class SGD : public OptimizerWith<SGDOptions> {
 public:
  using OptimizerWith::OptimizerWith;

 private:
  void update(const Tensor& parameter, const Tensor& gradient, ParameterState& state,
              const SGDOptions& options) override;
  bool is_plain(const SGDOptions& options) const override { return options.momentum == 0 && options.weight_decay == 0; }
};

}  // namespace heddle::optim
