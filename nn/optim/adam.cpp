// m and v are running means of g and g². They start at zero, so each is divided by 1 - betaᵗ.
#include <heddle/autograd/elementwise.h>
#include <heddle/autograd/ops/math.h>
#include <heddle/nn/optim/adam.h>
#include <heddle/tensor/check.h>

#include <cmath>

namespace heddle::optim {

template <bool Decoupled>
void AdamSettings<Decoupled>::check() const {
  const auto [beta1, beta2] = betas;
  require(beta1 >= 0 && beta1 < 1 && beta2 >= 0 && beta2 < 1, "Adam: the betas ({}, {}) are not in [0, 1)", beta1,
          beta2);
  require(eps >= 0 && weight_decay >= 0, "Adam: eps {} or the weight decay {} is negative", eps, weight_decay);
}

template <bool Decoupled>
void AdamRule<Decoupled>::update(const Tensor& parameter, const Tensor& gradient, ParameterState& state,
                                 const AdamSettings<Decoupled>& options) {
  static const auto rule = elementwise("Adam", [](Expr p, Expr m, Expr v, Expr g, Expr beta1, Expr beta2, Expr step,
                                                  Expr unbias, Expr eps, Expr shrink) {
    const Expr mean = fma(1 - beta1, g - m, m);
    const Expr power = fma((1 - beta2) * g, g, beta2 * v);
    return std::vector{fma(step, mean / fma(sqrt(power), unbias, eps), p * shrink), mean, power};
  });

  const auto [beta1, beta2] = options.betas;
  const auto t = static_cast<double>(state.step());
  const double decay = options.weight_decay;
  const Tensor g = Decoupled || decay == 0 ? gradient : gradient + decay * parameter;
  rule.update(parameter, state["exp_avg"], state["exp_avg_sq"], g, beta1, beta2, -options.lr / (1 - std::pow(beta1, t)),
              1 / std::sqrt(1 - std::pow(beta2, t)), options.eps, Decoupled ? 1 - options.lr * decay : 1.0);
}

template struct AdamSettings<false>;
template struct AdamSettings<true>;
template class AdamRule<false>;
template class AdamRule<true>;

}  // namespace heddle::optim
