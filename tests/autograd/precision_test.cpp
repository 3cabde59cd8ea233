// The precision switch, on every device.
#include "support/everywhere.h"

namespace heddle::test {
namespace {

TEST_CASE("under bf16, products are bf16 and what sums them is f32", "[precision]") {
  everywhere([](Device device) {
    const TensorOptions options{.device = device};
    const Tensor x = randn({4, 3, 6, 6}, options);
    const Tensor filters = randn({5, 3, 3, 3}, options).requires_grad_();
    const Tensor weight = randn({7, 80}, options).requires_grad_();
    const Tensor exact = linear(conv2d(x, filters).flatten(1), weight);

    const WithPrecision bf16(Precision::bf16);
    const Tensor features = conv2d(x, filters);
    const Tensor y = linear(features.flatten(1), weight);
    CHECK(features.dtype() == DType::bf16);
    CHECK(matches(y, exact.to(DType::bf16), {2}));
    const Tensor loss = cross_entropy(y, zeros(4, {DType::i64, device}));
    for (const Tensor& result : {loss, y.sum(), y.mean(), softmax(y, 1), layer_norm(y, 7, ones(7, options)),
                                 mse_loss(y, y), batch_norm(features, {}, {}, ones(5, options), {}, true)}) {
      CHECK(result.dtype() == DType::f32);
    }
    loss.backward();
    CHECK(filters.grad().dtype() == DType::f32);
  });
}

TEST_CASE("under bf16, a hundred small steps still move a weight", "[precision][faults]") {
  everywhere([](Device device) {
    const WithPrecision bf16(Precision::bf16);
    const Tensor w = ones({1, 1}, {.device = device}).requires_grad_();
    optim::SGD optimizer({w}, {.lr = 0.001});
    for (int step = 0; step < 100; ++step) {
      linear(ones_like(w), w).sum().backward();
      optimizer.step();
    }
    CHECK(holds(w, {0.9}, {64}));
  });
}

TEST_CASE("the exact precision comes back at the end of a scope", "[precision]") {
  { const WithPrecision tf32(Precision::tf32); }
  CHECK(modes().precision == Precision::f32);
}

}  // namespace
}  // namespace heddle::test
