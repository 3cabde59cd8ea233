// A new layer: a highway (Srivastava et al., 2015). What it adds is trained, moved, saved and printed with it.
#include <heddle/heddle.h>

#include <iostream>
using namespace heddle;

struct Highway : nn::Module {
  explicit Highway(int64_t width)
      : transform(add("transform", nn::Linear(width, width))), gate(add("gate", nn::Linear(width, width))) {
    gate.bias.assign(-1);  // it starts by mostly passing x on
  }

  Tensor operator()(const Tensor& x) const { return lerp(x, tanh(transform(x)), sigmoid(gate(x))); }

  nn::Linear transform, gate;
};

int main() {
  const Device device = Device::best();
  const nn::Sequential model{Highway(4), Highway(4)};
  model.to(device);
  model.to(DType::f64);  // as gradcheck's inputs are
  gradcheck([&](const std::vector<Tensor>& in) { return model(in[0]); }, {randn({3, 4}, {.device = device})});
  std::cout << model << '\n';
}
