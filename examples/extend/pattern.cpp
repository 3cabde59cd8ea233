// A new attention pattern: neighbourhoods in an image, whose rows lie end to end. The kernel skips the tiles that the
// rule leaves empty, and a cache drops the keys that it can never allow again.
#include <heddle/heddle.h>

#include <iostream>
using namespace heddle;

attention::Pattern neighbourhood(int64_t image_width, int64_t radius) {
  return attention::rule([=](Expr /*head*/, Expr i, Expr j) {
    return abs(i / image_width - j / image_width) <= radius && abs(i % image_width - j % image_width) <= radius;
  });
}

int main() {
  const TensorOptions options{.device = Device::best()};
  const attention::Pattern pattern = neighbourhood(4, 1) | attention::global({0});
  const auto attend = [&](const std::vector<Tensor>& in) {
    return attention::attend(in[0], in[1], in[2], {pattern}).output;
  };
  gradcheck(attend, unbind(randn({3, 1, 1, 12, 2}, options)));

  const nn::MultiheadAttention layer(8, 2, {.attention = pattern});
  layer.to(options.device);
  std::vector<Tensor> weights;
  layer(randn({1, 16, 8}, options), {.weights = &weights});
  const Tensor seen = (weights[0][0][0][10] > 0).reshape({4, 4}).to(DType::i64);
  std::cout << "Token 10 sees\n" << seen << '\n';
  return seen.sum().item<int64_t>() == 10 ? 0 : 1;
}
