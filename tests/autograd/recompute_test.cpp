// Activation checkpointing changes memory and nothing else. And the graph as DOT.
#include "support/everywhere.h"

namespace heddle::test {

TEST_CASE("recompute gives the same gradients, random numbers and buffers", "[recompute]") {
  everywhere([](Device device) {
    std::vector<std::vector<Tensor>> results;
    for (const bool twice : {false, true}) {
      manual_seed(3);
      const nn::Sequential part{nn::Linear(3, 3), nn::BatchNorm1d(3), nn::Dropout(0.5)};
      part.to(device);
      // The input has no history the first time, and comes from the part's own weights the second.
      Tensor x = randn({4, 3}, {.device = device});
      for (int i = 0; i < 2; ++i) x = twice ? recompute(part, x) : part(x);
      square(x).sum().backward();
      std::vector<Tensor>& all = results.emplace_back(1, rand({2}, {.device = device}));
      for (const Tensor& weight : part.parameters()) all.push_back(weight.grad());
      for (const auto& [name, buffer] : part.named_buffers()) all.push_back(buffer);
    }
    CHECK(matches(results[1], results[0], {.ulps = 64, .least_scale = 1}));
  });
}

TEST_CASE("recompute refuses what would give a wrong gradient", "[recompute]") {
  const nn::Linear layer(2, 2);
  const Tensor x = ones({1, 2}).requires_grad_();
  const Tensor y = recompute(layer, x).sum();
  CHECK_THROWS_WITH(grad(y, {x}, {.create_graph = true}), says("no second derivative"));
  layer.weight.assign(0);
  CHECK_THROWS_WITH(y.backward(), says("has been assigned to since"));
  const nn::Dropout drop;
  const Tensor dropped = recompute(drop, x).sum();
  drop.eval();
  CHECK_THROWS_WITH(grad(dropped, {x})[0].sum().item<float>(), says("the second run differs from the first"));
  CHECK(holds(grad(recompute([](const Tensor& same) { return same; }, x).sum(), {x})[0], {1, 1}));
}

TEST_CASE("a stack that recomputes, and a batch in parts, need less memory for the same step", "[recompute][large]") {
  for (const char* name : {"full", "routing:clusters=2,decay=0.1"}) {
    const auto step = [&](bool twice, int64_t parts) {
      manual_seed(1);
      const nn::TransformerEncoder stack(
          16, 2, 8,
          {.layer = {.hidden = 64, .dropout = 0, .attention = attention::by_name(name, 64)}, .recompute = twice});
      optim::SGD optimizer(stack.parameters(), {.lr = 0.1});
      const Tensor x = randn({8, 64, 16});
      flush();
      for (const Tensor& part : chunk(x, parts)) (mse_loss(stack(part), -part) / parts).backward();
      optimizer.step();
      return std::pair(stack.parameters(), plan_stats().batch_bytes);
    };
    const auto [weights, bytes] = step(false, 1);
    for (const bool twice : {true, false}) {
      if (!twice && name != std::string("full")) continue;  // centroids move between the parts
      const auto [same, fewer] = step(twice, twice ? 1 : 4);
      CHECK(matches(same, weights, {.ulps = 64, .least_scale = 1}));
      CHECK(fewer < bytes / 2);
    }
  }
}

TEST_CASE("the graph as DOT", "[dot]") {
  const Tensor w = ones({2}).requires_grad_();
  const Tensor y = exp(w) * w;
  CHECK(to_dot(y, {{"a \"w\"", w}}) == R"dot(digraph {
  0 [label="mul", shape=box];
  1 -> 0 [label="(2)"];
  2 -> 0 [label="(2)"];
  1 [label="exp", shape=box];
  2 -> 1 [label="(2)"];
  2 [label="a \"w\""];
}
)dot");
  y.sum().backward();
  CHECK_THROWS_WITH(to_dot(y), says("freed the graph"));
}

}  // namespace heddle::test
