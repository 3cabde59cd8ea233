// A new optimizer: Lion (Chen et al., 2023). Groups, schedules and checkpoints come with its base class.
#include <heddle/heddle.h>

#include <iostream>
using namespace heddle;

struct LionOptions {
  double lr = 1e-4, beta1 = 0.9, beta2 = 0.99;
  bool keep_grads = false;
};

struct Lion : optim::OptimizerWith<LionOptions> {
  using OptimizerWith::OptimizerWith;

  void update(const Tensor& p, const Tensor& g, optim::ParameterState& state, const LionOptions& o) override {
    // The results replace the first arguments, in one pass.
    static const auto rule = elementwise("Lion", [](Expr p, Expr m, Expr g, Expr lr, Expr beta1, Expr beta2) {
      return std::vector{p - lr * sign(g + beta1 * (m - g)), g + beta2 * (m - g)};
    });
    rule.update(p, state["momentum"], g, o.lr, o.beta1, o.beta2);
  }
};

int main() {
  const Tensor x = zeros(3, {.device = Device::best()}).requires_grad_();
  const auto loss = [](const std::vector<Tensor>& in) { return square(in[0] - 0.5).sum(); };
  gradcheck(loss, {x});
  Lion optimizer({x}, {.lr = 0.02});
  optimizer.set_schedule(optim::cosine_decay(300));
  for (int step = 0; step < 300; ++step) {
    loss({x}).backward();
    optimizer.step();
  }
  std::cout << x << '\n';
  return loss({x}).item<double>() < 1e-3 ? 0 : 1;
}
