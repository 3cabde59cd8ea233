// Kinds of fault that users of other frameworks met in one op, checked in every op that could have them.
#include <cmath>

#include "support/everywhere.h"

namespace heddle::test {
namespace {

using X = const Tensor&;
using Function = std::function<Tensor(X)>;

Tensor class_zero(X x) { return zeros(x.size(0), {DType::i64, x.device()}); }

// The gradient that a weight of this shape gets, when the upstream gradient holds the elements of x.
Tensor weight_gradient(X x, const Shape& shape, const Function& op) {
  const Tensor weight = ones(shape, x.options()).requires_grad_();
  const Tensor y = op(weight);
  return grad(y, {weight}, {.upstream = x.reshape(y.shape())})[0];
}

struct LongSum {
  std::string name;
  Function op;              // takes (n, 2), and adds up n terms or more
  bool one_by_one = false;  // the total is a plain f32, as in PyTorch, so only bf16 is checked
};

const std::vector<LongSum> kLongSums{
    {"sum", [](X x) { return x.sum(); }},
    {"mean", [](X x) { return x.mean(0); }},
    {"var", [](X x) { return x.var() + x.std(); }},
    {"norm",
     [](X x) {
       return stack({x.norm(1), x.norm(2) * 100, x.norm(3) * 100});
     }},
    {"cumsum", [](X x) { return cumsum(x, 0); }},
    {"logsumexp", [](X x) { return logsumexp(x, 0); }},
    {"softmax of columns", [](X x) { return softmax(x, 0); }},
    {"softmax of rows", [](X x) { return softmax(x.flatten(), 0); }},
    {"normalize", [](X x) { return normalize(x, 0); }},
    {"layer_norm", [](X x) { return layer_norm(x, x.shape()); }},
    {"rms_norm", [](X x) { return rms_norm(x.flatten()); }},
    {"batch_norm",
     [](X x) {
       return batch_norm(x.reshape({-1, 1}), {}, {}, {}, {}, true);
     }},
    {"avg_pool",
     [](X x) {
       return avg_pool2d(x.reshape({1, 128, -1}), {128, x.numel() / 128});
     }},
    {"adaptive_avg_pool", [](X x) { return adaptive_avg_pool1d(x.mT(), 1) + adaptive_avg_pool1d(x.mT(), 3); }},
    {"mse_loss", [](X x) { return mse_loss(x, -x); }},
    {"l1_loss", [](X x) { return l1_loss(x, -x, {Reduction::sum}); }},
    {"kl_div", [](X x) { return kl_div(x, x, {Reduction::batchmean}); }},
    {"binary_cross_entropy", [](X x) { return binary_cross_entropy_with_logits(x, x); }},
    {"cross_entropy of many rows", [](X x) { return cross_entropy(x, class_zero(x)); }},
    {"cross_entropy of many classes", [](X x) { return cross_entropy(x.flatten(), class_zero(x)[0]); }},
    {"cross_entropy with weights", [](X x) { return cross_entropy(x, class_zero(x), {.weight = x[0]}); }},
    {"cross_entropy with soft targets", [](X x) { return cross_entropy(x, x); }},
    {"nll_loss", [](X x) { return nll_loss(x, class_zero(x)); }},
    {"a broadcast operand", [](X x) { return weight_gradient(x, 2, [&](X w) { return x * w; }); }},
    {"linear's bias", [](X x) { return weight_gradient(x, 2, [&](X b) { return linear(x, x.slice(0, 0, 2), b); }); }},
    {"linear's weight",
     [](X x) {
       return weight_gradient(x, {2, 2}, [&](X w) { return linear(x, w); });
     }},
    {"conv's bias",
     [](X x) {
       const auto conv = [&](X b) { return conv1d(x.reshape({-1, 1, 64}), ones({1, 1, 3}, x.options()), b, {1, 1}); };
       return weight_gradient(x, 1, conv);
     },
     true},
    {"layer_norm's weight", [](X x) { return weight_gradient(x, 2, [&](X w) { return layer_norm(x, 2, w, w * 3); }); }},
    {"batch_norm's bias",
     [](X x) { return weight_gradient(x, 2, [&](X b) { return batch_norm(x, {}, {}, {}, b, true); }); }},
    {"an embedding's row",
     [](X x) {
       return weight_gradient(x, {1, 2}, [&](X w) { return embedding(class_zero(x), w); });
     },
     true},
    {"index_add", [](X x) { return index_add(x.slice(0, 0, 1), 0, class_zero(x), x); }, true},
};

// Added one by one, 2^18 tenths are off by 20,000 ulps in f32, and in bf16 their sum stops growing at 32.
TEST_CASE("every long sum stays accurate", "[kinds][faults][large]") {
  for (const Device device : devices_under_test()) {
    for (const DType dtype : {DType::f32, DType::bf16}) {
      const Tensor x = repeat(tensor({0.1, 0.7}, device).to(dtype), {1 << 18, 1});
      for (const auto& [name, sum, one_by_one] : kLongSums) {
        if (one_by_one && dtype == DType::f32) continue;
        INFO(name << " in " << dtype);
        CHECK(matches(sum(x), sum(x.to(DType::f64)).to(dtype), {dtype == DType::f32 ? 128.0 : 2.0}));
      }
    }
  }
}

TEST_CASE("every norm survives a large mean, and gives 0 for a constant", "[kinds][faults]") {
  everywhere([](Device device) {
    const auto normalized = [](X x) { return batch_norm(x.unsqueeze(1), {}, {}, {}, {}, true).flatten(); };
    const Tensor steps = tensor({40000.0, 40001.0, 40002.0, 40003.0}, device);
    CHECK(holds(normalized(steps), {-1.3416354, -0.4472118, 0.4472118, 1.3416354}));
    CHECK(holds(steps.var(), {5.0 / 3}));
    for (const DType dtype : {DType::f32, DType::f64}) {
      for (const int64_t length : {7, 49, 300}) {
        INFO(length << " of " << dtype);
        const Tensor constant = full(length, 40000.1, {dtype, device});
        CHECK(matches(layer_norm(constant, length), zeros_like(constant)));
        CHECK(matches(normalized(constant), zeros_like(constant)));
        const Tensor channels = repeat(constant.unsqueeze(1), {1, 3});
        CHECK(matches(batch_norm(channels, {}, {}, {}, {}, true), zeros_like(channels)));
      }
    }
  });
}

TEST_CASE("no loss broadcasts its target, and each is 0 for a batch of nothing", "[kinds][faults]") {
  const std::vector<std::pair<std::string, Tensor (*)(X, X)>> losses{
      {"mse_loss", [](X x, X y) { return mse_loss(x, y); }},
      {"l1_loss", [](X x, X y) { return l1_loss(x, y); }},
      {"kl_div", [](X x, X y) { return kl_div(x, y, {Reduction::batchmean}); }},
      {"binary_cross_entropy", [](X x, X y) { return binary_cross_entropy_with_logits(x, y); }},
      {"cross_entropy", [](X x, X y) { return cross_entropy(x, y); }}};
  for (const auto& [name, loss] : losses) {
    CHECK_THROWS_WITH(loss(ones({3, 2}), ones({3, 1})), says(name) && says("(3, 2)") && says("(3, 1)"));
    CHECK_THROWS_WITH(loss(ones({3, 2}), ones(2)), says(name) && says("(3, 2)") && says("(2)"));
    CHECK(holds(loss(ones({0, 2}), ones({0, 2})), {0}));
  }
  CHECK_THROWS_WITH(nll_loss(ones({3, 2}), tensor({0})), says("nll_loss") && says("(3, 2)") && says("(1)"));
}

TEST_CASE("what is ignored or has no probability reaches no loss and no gradient", "[kinds][faults]") {
  everywhere([](Device device) {
    const Tensor x = tensor({{-kInf, 0.0, 0.0}, {kNan, kInf, -kInf}}, device).requires_grad_();
    const auto check = [&](X loss, double value, const std::vector<double>& gradient) {
      CHECK(holds(loss, {value}));
      CHECK(holds(grad(loss, {x})[0], gradient));
    };
    const Tensor second = tensor({1, -100}, device);
    const Tensor none = tensor({-100, -100}, device);
    for (const Tensor& weight : {Tensor(), ones(3, x.options())}) {
      INFO("weighted: " << weight.defined());
      check(cross_entropy(x, second, {weight}), std::log(2), {0, -0.5, 0.5, 0, 0, 0});
      check(nll_loss(x, second, {weight}), 0, {0, -1, 0, 0, 0, 0});
      check(cross_entropy(x, none, {.weight = weight, .label_smoothing = 0.1}), 0, {0, 0, 0, 0, 0, 0});
    }
    const Tensor p = tensor({0.0, 1.0, 0.0}, device);
    check(kl_div(x[0], p, {Reduction::sum}), 0, {0, -1, 0, 0, 0, 0});
    check(kl_div(x[0], log(p), {Reduction::sum, true}), 0, {0, -1, 0, 0, 0, 0});
    check(binary_cross_entropy_with_logits(x[0], p, {.reduction = Reduction::sum}), std::log(4),
          {0, -0.5, 0.5, 0, 0, 0});
  });
}

TEST_CASE("every op refuses a bad index, also when only its gradient is used", "[kinds][faults]") {
  const std::vector<std::pair<std::string, Tensor (*)(X, X)>> ops{
      {"gather", [](X x, X i) { return gather(x, 0, i.unsqueeze(1)); }},
      {"scatter_add", [](X x, X i) { return scatter_add(x, 0, i.unsqueeze(1), x); }},
      {"index_select", [](X x, X i) { return index_select(x, 1, i); }},
      {"index_select", [](X x, X i) { return x[i]; }},
      {"index_add", [](X x, X i) { return index_add(x, 0, i, x); }},
      {"embedding", [](X x, X i) { return embedding(i, x, 0); }},
      {"one_hot", [](X x, X i) { return x * one_hot(i, 4); }},
      {"cross_entropy", [](X x, X i) { return cross_entropy(x, i, {.label_smoothing = 1}); }},
      {"cross_entropy", [](X x, X i) { return cross_entropy(x, i, {.weight = x[0].detach()}); }},
      {"nll_loss", [](X x, X i) { return nll_loss(x, i, {.reduction = Reduction::none}); }}};
  everywhere([&](Device device) {
    const Tensor x = ones({4, 4}, {.device = device}).requires_grad_();
    const auto step = [&](X y) {
      x.assign(x - grad(y.sum(), {x})[0]);
      synchronize();
    };
    for (const auto& [name, op] : ops) {
      CHECK_THROWS_WITH(op(x, zeros(4, x.options())), says(name) && says("f32"));
      for (const int64_t bad : {int64_t{4}, int64_t{-1}, int64_t{1} << 32}) {
        CHECK_THROWS_WITH(step(op(x, tensor({int64_t{0}, bad, int64_t{1}, int64_t{2}}, device))),
                          says(name) && says(std::to_string(bad)) && says("[0, 4)"));
        CHECK(matches(x, ones_like(x)));
      }
    }
  });
}

TEST_CASE("a bound of NaN shows in what it clamps", "[kinds]") {
  everywhere([](Device device) {
    const Tensor x = tensor({1.0, 5.0}, device);
    const Tensor bounds = tensor({kNan, 2.0}, device);
    CHECK(holds(clamp_min(x, bounds), {kNan, 5}));
    CHECK(holds(clamp_max(x, bounds), {kNan, 2}));
    CHECK(holds(clamp(x, kNan, 2), {kNan, kNan}));
  });
}

TEST_CASE("an integer tensor takes no number that it cannot hold", "[kinds]") {
  const Tensor bytes = zeros(2, {DType::u8});
  CHECK_THROWS_WITH(full(2, 256, {DType::u8}), says("full") && says("u8") && says("256"));
  CHECK_THROWS_WITH(bytes.assign(-1), says("assign") && says("-1"));
  CHECK_THROWS_WITH(masked_fill(arange(2), bytes == 0, -kInf), says("masked_fill") && says("i64") && says("-inf"));
  CHECK_THROWS_WITH(pad(arange(2), {1, 0}, {.value = kNan}), says("i64") && says("nan"));
  CHECK_THROWS_WITH(pow(arange(3), -1), says("pow") && says("-1"));
  CHECK(full(1, INT64_MAX, {DType::i64}).item<int64_t>() == INT64_MAX);
  CHECK(linspace(1, 0x1p25 + 1, 3, {DType::i64}).to_vector<int64_t>() == std::vector<int64_t>{1, 16777217, 33554433});
}

TEST_CASE("a target keeps its precision, and a loss keeps the wider dtype", "[kinds]") {
  everywhere([](Device device) {
    const Tensor x = tensor({2.0, -1.0}, device);
    const Tensor p = tensor({0.301, 0.699}, device);
    const Tensor narrow = p.to(DType::bf16);
    CHECK(matches(binary_cross_entropy_with_logits(x.to(DType::bf16), p), binary_cross_entropy_with_logits(x, p)));
    CHECK(matches(kl_div(x.to(DType::f64), narrow), kl_div(x.to(DType::f64), narrow.to(DType::f64))));
  });
}

TEST_CASE("a dimension of nothing still has its chunks and its gradient", "[kinds]") {
  everywhere([](Device device) {
    const Tensor x = ones({3, 0}, {.device = device}).requires_grad_();
    CHECK(chunk(x, 2, 1).size() == 2);
    CHECK(grad(batch_norm(x, {}, {}, {}, {}, true).sum(), {x})[0].shape() == x.shape());
  });
}

}  // namespace
}  // namespace heddle::test
