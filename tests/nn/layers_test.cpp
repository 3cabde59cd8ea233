// Each layer: its weights, its starting values, and that it is its op with the options that it was given.
#include <cmath>

#include "support/everywhere.h"

namespace heddle::test {
namespace {

template <class Layer, class Op>
void check_layer(const Layer& layer, const Tensor& input, const std::vector<Shape>& shapes, const Op& op) {
  INFO(layer.summary());
  std::vector<Shape> actual;
  for (const Tensor& parameter : layer.parameters()) actual.push_back(parameter.shape());
  CHECK(actual == shapes);
  everywhere([&](Device device) {
    layer.to(device);
    const Tensor x = input.to(device);
    const Tensor y = layer(x);
    CHECK(matches(y, op(x, layer.parameters())));
    if (shapes.empty()) return;
    (y * randn_like(y)).sum().backward();
    std::vector<Tensor> before;
    for (const Tensor& parameter : layer.parameters()) before.push_back(parameter.detach().clone());
    optim::SGD(layer.parameters(), {.lr = 0.1}).step();
    for (size_t i = 0; i < before.size(); ++i) CHECK(!matches(layer.parameters()[i], before[i]));
  });
}

using X = const Tensor&;
using W = const std::vector<Tensor>&;

TEST_CASE("a step changes every parameter of every layer", "[layers][faults]") {
  const Tensor images = randn({2, 4, 5, 6});
  check_layer(nn::Linear(6, 3), images, {{3, 6}, {3}}, [](X x, W w) { return linear(x, w[0], w[1]); });
  check_layer(nn::Linear(6, 3, {.bias = false}), images, {{3, 6}}, [](X x, W w) { return linear(x, w[0]); });
  check_layer(nn::Embedding(5, 3), tensor({4, 0}), {{5, 3}}, [](X x, W w) { return w[0][x]; });
  check_layer(nn::Conv2d(4, 6, {3, 2}, {.stride = 2, .padding = 1, .dilation = {1, 2}, .groups = 2}), images,
              {{6, 2, 3, 2}, {6}}, [](X x, W w) {
                return conv2d(x, w[0], w[1], {2, 1, {1, 2}, 2});
              });
  check_layer(nn::Conv1d(5, 2, 3, {.padding = 1, .bias = false}), images[0], {{2, 5, 3}},
              [](X x, W w) { return conv1d(x, w[0], {}, {.padding = 1}); });
  check_layer(nn::LayerNorm({5, 6}, {.eps = 1}), images, {{5, 6}, {5, 6}}, [](X x, W w) {
    return layer_norm(x, {5, 6}, w[0], w[1], 1);
  });
  check_layer(nn::LayerNorm(6, {.bias = false}), images, {{6}}, [](X x, W w) { return layer_norm(x, 6, w[0]); });
  check_layer(nn::LayerNorm(6, {.elementwise_affine = false}), images, {}, [](X x, W) { return layer_norm(x, 6); });
  check_layer(nn::LearnedPositions(5, 6), images[0], {{5, 6}}, [](X x, W w) { return x + w[0]; });
  check_layer(nn::RMSNorm(6, 1), images, {{6}}, [](X x, W w) { return rms_norm(x, w[0], 1); });
  check_layer(nn::PatchEmbedding(4, 3, 1), images, {{3, 4, 1, 1}, {3}},
              [](X x, W w) { return conv2d(x, w[0], w[1]).flatten(2).mT(); });
  check_layer(nn::FeedForward(6, 2, {nn::Activation::swiglu}), images, {{4, 6}, {4}, {6, 2}, {6}}, [](X x, W w) {
    const std::vector<Tensor> halves = chunk(linear(x, w[0], w[1]), 2, -1);
    return linear(silu(halves[0]) * halves[1], w[2], w[3]);
  });
  check_layer(nn::BatchNorm2d(4, {.eps = 1}), images, {{4}, {4}},
              [](X x, W w) { return batch_norm(x, {}, {}, w[0], w[1], true, 0, 1); });
  check_layer(nn::Sequential{nn::Linear(6, 3), nn::Tanh(), nn::Linear(3, 2)}, images, {{3, 6}, {3}, {2, 3}, {2}},
              [](X x, W w) { return linear(tanh(linear(x, w[0], w[1])), w[2], w[3]); });
}

TEST_CASE("layers with no weights are their ops", "[layers]") {
  const Tensor x = randn({2, 5, 6});
  const std::vector<std::pair<nn::Function, Tensor>> cases{
      {nn::Identity(), x},
      {nn::Flatten(), x.reshape({2, 30})},
      {nn::Flatten(0, 1), x.reshape({10, 6})},
      {nn::ReLU(), relu(x)},
      {nn::LeakyReLU(), leaky_relu(x, 0.01)},
      {nn::ELU(2), elu(x, 2)},
      {nn::GELU(), gelu(x)},
      {nn::GELU(Gelu::tanh), gelu(x, Gelu::tanh)},
      {nn::SiLU(), silu(x)},
      {nn::Sigmoid(), sigmoid(x)},
      {nn::Tanh(), tanh(x)},
      {nn::Softplus(), softplus(x)},
      {nn::Softmax(1), softmax(x, 1)},
      {nn::LogSoftmax(1), log_softmax(x, 1)},
      {nn::MaxPool1d(2, {.stride = 1}), max_pool1d(x, 2, {.stride = 1})},
      {nn::MaxPool2d(2, {.stride = 1}), max_pool2d(x, 2, {.stride = 1})},
      {nn::AvgPool1d(2, {.padding = 1}), avg_pool1d(x, 2, {.padding = 1})},
      {nn::AvgPool2d(2, {.padding = 1}), avg_pool2d(x, 2, {.padding = 1})},
      {nn::AdaptiveMaxPool1d(4), adaptive_max_pool1d(x, 4)},
      {nn::AdaptiveMaxPool2d(4), adaptive_max_pool2d(x, 4)},
      {nn::AdaptiveAvgPool1d(4), adaptive_avg_pool1d(x, 4)},
      {nn::AdaptiveAvgPool2d(4), adaptive_avg_pool2d(x, 4)},
  };
  for (const auto& [layer, expected] : cases) {
    INFO(layer.summary());
    CHECK(matches(layer(x), expected, kSameBits));
  }
}

TEST_CASE("weights start as PyTorch's do", "[layers]") {
  manual_seed(0);
  // With 10,000 values, the largest is within 0.1% of a uniform's bound, and a deviation within 3.5% of its own.
  const auto bounded_by = [](X w, double bound) {
    return w.max().item<double>() == Approx(bound).epsilon(0.002) &&
           w.min().item<double>() == Approx(-bound).epsilon(0.002);
  };
  const auto deviates_by = [](X w, double deviation) {
    return w.std().item<double>() == Approx(deviation).epsilon(0.035);
  };
  CHECK(bounded_by(nn::Linear(25, 400).weight, 0.2));
  CHECK(bounded_by(nn::Linear(4, 10'000).bias, 0.5));
  CHECK(bounded_by(nn::Conv2d(8, 100, 5, {.groups = 2}).weight, 0.1));
  CHECK(bounded_by(nn::init::xavier_uniform({50, 50, 2, 3}), 0.1));
  CHECK(deviates_by(nn::Embedding(100, 100).weight, 1));
  CHECK(deviates_by(nn::init::kaiming_normal({200, 2, 5, 5}), 0.2));
  const nn::LayerNorm norm(1);
  CHECK(holds(cat(norm.parameters()), {1, 0}));
  CHECK_THROWS_WITH(nn::Conv2d(3, 4, 1, {.groups = 2}), says("2 groups"));
  CHECK_THROWS_WITH(nn::Dropout(2), says("probability"));
}

TEST_CASE("an embedding's padding row is zero and gets no gradient", "[layers]") {
  everywhere([](Device device) {
    const nn::Embedding layer(3, 1, {.padding_idx = -2});
    layer.to(device);
    layer(tensor({1, 2, 2}, device)).sum().backward();
    CHECK(holds(layer.weight[1], {0}));
    CHECK(holds(layer.weight.grad(), {0, 0, 2}));
  });
}

TEST_CASE("an index out of range changes no weight", "[layers][faults]") {
  everywhere([](Device device) {
    const nn::Sequential net{nn::Embedding(4, 3), nn::Linear(3, 4)};
    net.to(device);
    optim::Adam optimizer(net.parameters());
    const auto weights = [&] {
      return cat({net.parameters()[0].flatten(), net.parameters()[1].flatten(), net.parameters()[2]});
    };
    const auto step = [&](int64_t word, int64_t target) {
      optimizer.zero_grad();
      cross_entropy(net(tensor({word}, device)), tensor({target}, device)).backward();
      optimizer.step();
      synchronize();
    };
    const Tensor before = weights();
    CHECK_THROWS_WITH(step(4, 0), says("embedding: index 4") && says("[0, 4)"));
    CHECK_THROWS_WITH(step(-1, 0), says("embedding: index -1") && says("[0, 4)"));
    CHECK_THROWS_WITH(step(0, 4), says("cross_entropy: index 4") && says("[0, 4)"));
    CHECK(matches(weights(), before, kSameBits));
    step(0, 0);
    CHECK(!matches(weights(), before));
    CHECK(holds(isfinite(weights()).all(), {1}));
  });
}

TEST_CASE("batch norm keeps running statistics in training, and uses them after", "[layers][faults]") {
  everywhere([](Device device) {
    const nn::BatchNorm1d norm(1, {.eps = 0});
    norm.to(device);
    const auto statistics = [&] {
      return cat({norm.running_mean, norm.running_var, norm.num_batches_tracked.flatten()});
    };
    const Tensor x = tensor({{1.0}, {5.0}}, device);
    CHECK_THROWS_WITH(norm(x.slice(0, 1)), says("batch_norm") && says("(1, 1)"));
    CHECK(holds(statistics(), {0, 1, 0}));
    CHECK(holds(norm(x), {-1, 1}));
    CHECK(holds(statistics(), {0.3, 1.7, 1}));
    norm.eval();
    CHECK(holds(norm(x.slice(0, 1)), {4.7 / std::sqrt(1.7)}));
    CHECK(holds(statistics(), {0.3, 1.7, 1}));

    const nn::BatchNorm1d plain(1, {.eps = 0, .affine = false, .track_running_stats = false});
    plain.eval();
    CHECK(plain.state_dict().empty());
    CHECK(holds(plain(x), {-1, 1}));
  });
}

TEST_CASE("a sequence names, finds, shares and switches its layers", "[layers]") {
  nn::Sequential net{nn::Dropout(1), nn::Linear(2, 2, {.bias = false})};
  net.at<nn::Linear>(1).weight.assign(eye(2) * 3);
  CHECK_THROWS_WITH(net.append(net.at<nn::Linear>(1)), says("tie"));
  net.append_tied(net.at<nn::Linear>(1));
  CHECK(net.size() == 3);
  CHECK(net.state_dict().contains("2.weight"));
  CHECK(holds(net(ones(2)), {0, 0}));
  net.eval();
  CHECK(holds(net(ones(2)), {9, 9}));
  CHECK_THROWS_AS(net.at<nn::Linear>(0), Error);
  CHECK_THROWS_AS(net.at<nn::Linear>(3), Error);
}

}  // namespace
}  // namespace heddle::test
