// A new activation: Mish (Misra, 2019). Its gradient is derived, and it fuses with its neighbours on every device.
#include <heddle/heddle.h>

#include <chrono>
#include <iostream>
using namespace heddle;

// x tanh(softplus(x)), with one exponential. Past 20 the factor is 1 to the last digit.
const auto mish = elementwise("mish", [](Expr x) {
  const Expr e = exp(minimum(x, 20));
  const Expr n = e * (e + 2);
  return x * n / (n + 2);
});

// The best time of a forward and a backward pass.
template <class F>
double milliseconds(F activation, const Tensor& x) {
  double best = 1e9;
  for (int round = 0; round < 20; ++round) {
    const auto start = std::chrono::steady_clock::now();
    const Tensor y = activation(x);
    const std::vector<Tensor> gradient = grad(y, {x}, {.upstream = x.detach()});
    synchronize();
    best = std::min(best, std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

int main() {
  const Tensor x = randn({512, 512}, {.device = Device::best()}).requires_grad_();
  gradcheck([](const std::vector<Tensor>& in) { return mish(in[0]); }, {x[0].slice(0, 0, 9)}, {.order = 2});
  std::cout << "Mish " << milliseconds(mish, x) << " ms\n";
  for (const Gelu form : {Gelu::exact, Gelu::tanh})
    std::cout << "GELU " << milliseconds([=](const Tensor& in) { return gelu(in, form); }, x) << " ms\n";
  return allclose(mish(x), x * tanh(softplus(x)), 1e-5, 1e-6) ? 0 : 1;
}
