// What the op table cannot show: gradients where finite differences fail, and the errors for bad operands.
#include <cmath>

#include "support/everywhere.h"

namespace heddle::test {
namespace {

using X = const Tensor&;
using Values = std::vector<double>;

// Checks op(x), and the gradient of its sum.
void check_at(const Shape& shape, const Values& x, Tensor (*op)(X), const Values& y, const Values& gradient) {
  everywhere([&](Device device) {
    const Tensor leaf = tensor(std::vector<float>(x.begin(), x.end()), shape, device).requires_grad_();
    const Tensor result = op(leaf);
    result.sum().backward();
    CHECK(holds(result, y, {.ulps = 8}));
    CHECK(holds(leaf.grad(), gradient, {.ulps = 8}));
  });
}

TEST_CASE("gradients at kinks and ties", "[corners]") {
  check_at(3, {-1, 0, 1}, relu, {0, 0, 1}, {0, 0, 1});
  check_at(3, {-1, 0, 1}, abs, {1, 0, 1}, {-1, 0, 1});
  check_at(1, {0}, [](X x) { return leaky_relu(x, 0.5); }, {0}, {0.5});
  check_at(1, {0}, [](X x) { return elu(x); }, {0}, {1});
  check_at(4, {-1, 0, 1, 2}, [](X x) { return clamp(x, 0, 1); }, {0, 0, 1, 1}, {0, 1, 1, 0});
  check_at(2, {0, 1}, [](X x) { return maximum(x, 0); }, {0, 1}, {0.5, 1});
  check_at(3, {2, 1, 2}, [](X x) { return x.max(); }, {2}, {0.5, 0, 0.5});
  check_at(3, {2, 1, 2}, [](X x) { return x.max(0).values; }, {2}, {1, 0, 0});
  check_at(2, {0, 0}, [](X x) { return x.norm() + x.norm(3) + x.std(); }, {0}, {0, 0});
  check_at(2, {0, 0}, [](X x) { return pow(x[0], x[1]); }, {1}, {0, 0});
  check_at(2, {0, 2}, [](X x) { return pow(x[0], x[1]); }, {0}, {0, 0});
}

TEST_CASE("gradients stay finite far from 0", "[corners]") {
  check_at(3, {-1e20, 0, 1e20}, softplus, {0, std::log(2), 1e20}, {0, 0.5, 1});
  check_at(2, {-1e20, 1e20}, sigmoid, {0, 1}, {0, 0});
  check_at(2, {-1e20, 1e20}, tanh, {-1, 1}, {0, 0});
  check_at(2, {-1e20, 1e20}, silu, {0, 1e20}, {0, 1});
  check_at(2, {-1e20, 1e20}, [](X x) { return elu(x); }, {-1, 1e20}, {0, 1});
  check_at(2, {-1e20, 1e20}, [](X x) { return gelu(x); }, {0, 1e20}, {0, 1});
  check_at(2, {-1e6, 1e6}, [](X x) { return gelu(x, Gelu::tanh); }, {0, 1e6}, {0, 1});
  check_at(2, {-kInf, -kInf}, [](X x) { return logsumexp(x); }, {-kInf}, {0, 0});
}

TEST_CASE("repeated indices add their gradients", "[corners][faults]") {
  const auto pick = [](X x) { return x[tensor({1, 1, 2}, x.device())] * tensor({1.0, 2.0, 4.0}, x.device()); };
  check_at(3, {1, 1, 1}, pick, {1, 2, 4}, {0, 3, 4});
}

TEST_CASE("a NaN wins its column, wherever it stands", "[corners]") {
  everywhere([](Device device) {
    for (const int64_t row : {0, 60, 299}) {
      const Tensor x = ones({300, 3}, {.device = device});
      x[row][1].assign(kNan);
      CHECK(holds(x.amax(0), {1, kNan, 1}));
      CHECK(holds(x.amin(0), {1, kNan, 1}));
    }
  });
}

TEST_CASE("a NaN wins a max-pool, and the first of equal values takes the gradient", "[corners][faults]") {
  const auto pool = [](X x) { return max_pool2d(x, 2); };
  check_at({1, 2, 2}, {1, kNan, 3, 2}, pool, {kNan}, {0, 1, 0, 0});
  check_at({1, 2, 2}, {-kInf, -kInf, -kInf, -kInf}, pool, {-kInf}, {1, 0, 0, 0});
  check_at({1, 2, 2}, {1, 1, 1, 1}, pool, {1}, {1, 0, 0, 0});
  const auto padded = [](X x) { return max_pool2d(x, 3, {.padding = 1}); };
  check_at({1, 2, 2}, {-kInf, -kInf, -kInf, -kInf}, padded, {-kInf}, {1, 0, 0, 0});
}

TEST_CASE("layer norm survives a large mean and a constant row", "[corners][faults]") {
  everywhere([](Device device) {
    CHECK(holds(layer_norm(tensor({40000.0, 40001.0, 40002.0, 40003.0}, device), 4),
                {-1.3416354, -0.4472118, 0.4472118, 1.3416354}));
    CHECK(holds(layer_norm(full(4, 40000, {.device = device}), 4), {0, 0, 0, 0}));
  });
}

TEST_CASE("f32 products keep all of their bits", "[corners][faults]") {
  const auto check = [](Device device) {
    const Tensor identity = eye(256, {.device = device});
    const Tensor scaled = identity * (1 + 0x1p-12);
    CHECK(matches(matmul(scaled, identity), scaled, {0}));
  };
  everywhere(check, devices_under_test());
}

TEST_CASE("class losses with ignored targets and impossible classes", "[corners][faults]") {
  const auto all_ignored = [](X x) {
    const Tensor targets = tensor({-100, -100}, x.device());
    return cross_entropy(x, targets) + nll_loss(x, targets) + cross_entropy(x, targets, {.weight = ones_like(x[0])});
  };
  check_at({2, 2}, {1, 2, 3, 4}, all_ignored, {0}, {0, 0, 0, 0});
  const auto soft = [](X x) { return cross_entropy(x, tensor({0.0, 1.0, 0.0}, x.device())); };
  check_at(3, {-kInf, 0, 0}, soft, {std::log(2)}, {0, -0.5, 0.5});
  const auto hard = [](X x) { return cross_entropy(x, tensor(1, x.device())); };
  check_at(3, {-kInf, 0, 0}, hard, {std::log(2)}, {0, -0.5, 0.5});
  const auto smoothed = [](X x) { return cross_entropy(x, tensor({1, -100}, x.device()), {.label_smoothing = 0.2}); };
  check_at({2, 2}, {0, std::log(3), 9, -9}, smoothed, {0.3975433}, {0.15, -0.15, 0, 0});
}

TEST_CASE("a bad value in the data is an error that gives it", "[corners][faults]") {
  everywhere([](Device device) {
    const Tensor x = ones({1, 4}, {.device = device});
    const auto read = [](X result) { return result.to_vector<float>(); };
    for (const int64_t bad : {4, -1}) {
      const Tensor index = tensor({{bad}}, device);
      const auto value = says("index " + std::to_string(bad));
      const auto range = says("[0, 4)");
      CHECK_THROWS_WITH(read(gather(x, 1, index)), says("gather") && value && range);
      CHECK_THROWS_WITH(read(scatter_add(x, 1, index, x)), says("scatter_add") && value && range);
      CHECK_THROWS_WITH(read(embedding(index, x.mT())), says("embedding") && value && range);
      CHECK_THROWS_WITH(read(cross_entropy(x, index[0])), says("cross_entropy") && value && range);
      CHECK_THROWS_WITH(read(nll_loss(x, index[0])), says("nll_loss") && value && range);
      CHECK_THROWS_WITH(read(one_hot(index, 4)), says("one_hot") && value);
      const auto look = elementwise("look", [](Expr table, Expr i) { return table[i]; });
      CHECK_THROWS_WITH(read(look(x, index)), says("look") && value && range);
    }
    CHECK_THROWS_AS(read(tensor({1}, device) % 0), DataError);
    CHECK_THROWS_WITH(read(multinomial(-x, 1)), says("multinomial") && says("-1"));
    CHECK_THROWS_WITH(read(multinomial(tensor({1.0, 0.0}, device), 2)), says("weight is 0"));
    CHECK(holds(x.sum(), {4}));
  });
}

TEST_CASE("a bad argument is an error at once, in the op's name", "[corners][faults]") {
  const Tensor x = ones({2, 3});
  const Tensor index = tensor({0, 1});
  const Tensor image = ones({1, 2, 4, 4});
  CHECK_THROWS_WITH(mse_loss(ones({3, 1}), ones(3)), says("mse_loss") && says("(3, 1)") && says("(3)"));
  CHECK_THROWS_WITH(embedding(ones(2), x), says("embedding") && says("f32"));
  CHECK_THROWS_WITH(embedding(index, x, 2), says("embedding") && says("padding"));
  CHECK_THROWS_WITH(cross_entropy(x, ones(2)), says("cross_entropy") && says("f32"));
  CHECK_THROWS_WITH(cross_entropy(x.mT(), index), says("(3, 2)") && says("(2)"));
  CHECK_THROWS_WITH(cross_entropy(x, index, {.weight = ones(2)}), says("weight"));
  CHECK_THROWS_WITH(cross_entropy(x, index, {.label_smoothing = 2}), says("smoothing"));
  CHECK_THROWS_WITH(matmul(x, x), "matmul: inner sizes differ: (2, 3) and (2, 3)");
  CHECK_THROWS_WITH(linear(x, x, ones(3)), says("linear") && says("bias"));
  CHECK_THROWS_WITH(x.reshape({4, -1}), says("reshape") && says("(2, 3)"));
  CHECK_THROWS_WITH(x.reshape({-1, -1}), says("reshape"));
  CHECK_THROWS_WITH(x.permute({0, 0}), says("permute"));
  CHECK_THROWS_WITH(x.expand({4, 3}), says("expand"));
  CHECK_THROWS_WITH(x.narrow(1, 2, 2), says("narrow"));
  CHECK_THROWS_WITH(x.slice(0, 0, 2, -1), says("flip"));
  CHECK_THROWS_WITH(x[2], says("index 2"));
  CHECK_THROWS_WITH(x.sum({0, -2}), says("twice"));
  CHECK_THROWS_WITH(x.assign(ones(2)), says("assign") && says("(2)"));
  CHECK_THROWS_WITH(softmax(x, 2), says("softmax") && says("dimension 2"));
  CHECK_THROWS_WITH(cat({x, x.mT()}), says("cat") && says("(3, 2)"));
  CHECK_THROWS_WITH(stack({x, x.mT()}), says("stack"));
  CHECK_THROWS_WITH(split(x, {1, 1}, 1), says("split"));
  CHECK_THROWS_WITH(pad(x, {3, 0}, {PadMode::reflect}), says("reflect"));
  CHECK_THROWS_WITH(gather(x, 0, index), says("gather"));
  CHECK_THROWS_WITH(topk(x, 4), says("topk"));
  CHECK_THROWS_WITH(where(x, x, x), says("where") && says("bool"));
  CHECK_THROWS_WITH(x & x, says("bool"));
  CHECK_THROWS_WITH(dropout(x, 1.5), says("dropout"));
  CHECK_THROWS_WITH(arange(0, 5, 0), says("arange"));
  CHECK_THROWS_WITH(randint(3, 3, 1), says("randint"));
  CHECK_THROWS_WITH(conv2d(image, ones({1, 3, 2, 2})), says("conv2d") && says("2 channels"));
  CHECK_THROWS_WITH(conv2d(image, ones({1, 2, 5, 5})), says("does not fit"));
  CHECK_THROWS_WITH(conv2d(image, image, {}, {.stride = 0}), says("stride"));
  CHECK_THROWS_WITH(conv2d(image.to(DType::u8), image), says("u8"));
  CHECK_THROWS_WITH(max_pool2d(image, 2, {.padding = 2}), says("max_pool2d") && says("padding"));
  CHECK_THROWS_WITH(layer_norm(x, 2), says("layer_norm") && says("(2, 3)"));
  CHECK_THROWS_WITH(elementwise("mine", [](Expr a) { return a; })(x, x), says("mine") && says("1 operands"));
}

}  // namespace
}  // namespace heddle::test
