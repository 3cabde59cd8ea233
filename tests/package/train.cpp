// A user's program: it learns whether two numbers have the same sign, and fails if it does not.
#include <heddle/heddle.h>

#include <iostream>
using namespace heddle;

int main() {
  const Tensor x = randn({512, 2});
  const Tensor labels = (x.prod(1) > 0).to(DType::i64);
  nn::Sequential model{nn::Linear(2, 32), nn::ReLU(), nn::Linear(32, 2)};
  optim::AdamW optimizer(model.parameters(), {.lr = 0.02});
  for (int step = 0; step < 200; ++step) {
    optimizer.zero_grad();
    cross_entropy(model(x), labels).backward();
    optimizer.step();
  }
  const auto loss = cross_entropy(model(x), labels).item<float>();
  std::cout << "loss " << loss << '\n';
  return loss < 0.1F ? 0 : 1;
}
