// g = gradient + decay p;  v = momentum v + (1 - dampening) g;  p -= lr v, or with Nesterov lr (g + momentum v).
#include <heddle/autograd/elementwise.h>
#include <heddle/autograd/ops/fused.h>
#include <heddle/autograd/ops/math.h>
#include <heddle/nn/optim/sgd.h>
#include <heddle/tensor/check.h>

namespace heddle::optim {

void SGDOptions::check() const {
  require(momentum >= 0 && weight_decay >= 0, "SGD: the momentum {} or the weight decay {} is negative", momentum,
          weight_decay);
  require(!nesterov || (momentum > 0 && dampening == 0), "SGD: nesterov needs a momentum, and no dampening");
}

void SGD::update(const Tensor& parameter, const Tensor& gradient, ParameterState& state, const SGDOptions& options) {
  static const auto plain = elementwise("SGD", [](Expr p, Expr g, Expr step) { return fma(step, g, p); });
  static const auto heavy = elementwise("SGD", [](Expr p, Expr v, Expr g, Expr step, Expr momentum) {
    const Expr velocity = fma(momentum, v, g);
    return std::vector{fma(step, velocity, p), velocity};
  });
  static const auto nesterov = elementwise("SGD", [](Expr p, Expr v, Expr g, Expr step, Expr momentum) {
    const Expr velocity = fma(momentum, v, g);
    return std::vector{fma(step, fma(momentum, velocity, g), p), velocity};
  });

  Tensor g = options.weight_decay == 0 ? gradient : gradient + options.weight_decay * parameter;
  if (options.momentum == 0) return plain.update(parameter, g, -options.lr);
  if (options.dampening != 0) g = widen(g) * (state.step() == 1 ? 1 : 1 - options.dampening);
  (options.nesterov ? nesterov : heavy).update(parameter, state["momentum_buffer"], g, -options.lr, options.momentum);
}

}  // namespace heddle::optim
