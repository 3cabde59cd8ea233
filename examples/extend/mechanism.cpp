// A new attention mechanism: differential attention (Ye et al., 2024), the difference of two softmaxes.
// The layer projects and splits the heads, and the base class moves padding to the right.
#include <heddle/heddle.h>

#include <iostream>
using namespace heddle;

struct Differential : attention::Mechanism {
  explicit Differential(const attention::Sizes& sizes) : share(add("share", full({sizes.heads, 1, 1}, 0.8))) {}

  Tensor mix(const attention::Inputs& in) const override {
    const std::vector<Tensor> q = chunk(in.q, 2, -1);
    const std::vector<Tensor> k = chunk(in.k, 2, -1);
    const auto half = [&](int i) { return attention::attend(q[i], k[i], in.v, in.options()).output; };
    return half(0) - share * half(1);
  }

  nn::Parameter share;
};

int main() {
  const Device device = Device::best();
  const auto variant = attention::Variant::of<Differential>({.name = "Differential attention"});
  const nn::TransformerEncoder model(8, 2, 1, {.layer = {.hidden = 8, .attention = variant}});
  model.to(device);
  model.to(DType::f64);  // as gradcheck's inputs are
  const nn::Context context{.causal = true, .lengths = tensor({4, 2}, device)};
  gradcheck([&](const std::vector<Tensor>& in) { return model(in[0], context); },
            {randn({2, 4, 8}, {.device = device})});
  std::cout << model << '\n';
}
