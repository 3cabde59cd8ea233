// A new op with a gradient of its own: sparsemax (Martins and Astudillo, 2016), a softmax that gives exact zeros.
// Its gradient needs only the result, so the sort is never differentiated and nothing else is kept.
#include <heddle/heddle.h>

#include <iostream>
using namespace heddle;

Tensor sparsemax(const Tensor& x) {
  const Tensor sorted = sort(x.detach(), -1, true).values;
  const Tensor threshold = ((cumsum(sorted, -1) - 1) / arange(1, x.size(-1) + 1, 1, x.device())).amax(-1, true);
  const Tensor y = relu(x.detach() - threshold);
  // The op's name, its result, its inputs, the tensors to save, and the rule.
  return with_gradient("sparsemax", y, {x}, {y}, [](Backward& b) {
    const Tensor kept = b.saved(0) > 0;
    const Tensor upstream = where(kept, b.grad(), 0);
    b.give(0, where(kept, upstream - upstream.sum(-1, true) / kept.sum(-1, true), 0));
  });
}

int main() {
  const Device device = Device::best();
  gradcheck([](const std::vector<Tensor>& in) { return sparsemax(in[0]); }, {randn({3, 5}, {.device = device})});
  const Tensor y = sparsemax(tensor({1.0, 0.5, -1.0}, device));
  std::cout << y << '\n';
  return allclose(y, tensor({0.75, 0.25, 0.0}, device)) ? 0 : 1;
}
