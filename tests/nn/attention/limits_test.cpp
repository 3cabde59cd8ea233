// What each attention variant becomes in the limit, and the behaviour that is its alone.
#include <numeric>

#include "support/everywhere.h"
#include "table.h"

namespace heddle::test {
namespace {

using namespace attention;
using Form = SynthesizerOptions::Form;

constexpr int64_t kLength = 12;
constexpr Sizes kSizes{8, 2, 2, 4};
constexpr Tolerance kRounding{.ulps = 64, .least_scale = 1};

Inputs sample(int64_t length = kLength) {
  const Shape heads{1, 2, length, 4};
  return {randn({1, length, 8}), randn(heads), randn(heads), randn(heads)};
}

// Runs a variant, with some of its weights given.
Tensor run(const Variant& variant, Inputs in, bool causal = false, const StateDict& weights = {}) {
  const auto mechanism = variant(kSizes);
  mechanism->load_state_dict(weights, {.strict = false});
  mechanism->eval();
  in.causal = causal;
  return (*mechanism)(in, {}).detach();
}

Tensor running_mean(const Tensor& v) { return cumsum(v, 2) / arange(1, v.size(2) + 1).unsqueeze(1); }

}  // namespace

TEST_CASE("fixed patterns at their limits", "[limits][large]") {
  const Inputs in = sample();
  std::vector<int64_t> all(kLength);
  std::iota(all.begin(), all.end(), 0);
  for (const bool causal : {false, true}) {
    const Tensor full = run({}, in, causal);
    for (const Variant& variant :
         std::vector<Variant>{block_local(kLength), local(kLength - 1), stride(1), local(0) | global(all),
                              random_blocks({2, 6, 0, causal}), sparse_transformer({1}), sparse_transformer({kLength}),
                              sparse_transformer({4, 4}), longformer({.radius = kLength, .tied = true}),
                              bigbird({1, kLength}), etc({0, 1, kLength})}) {
      if (variant.has_form(causal))
        CHECK(matches(run(variant, in, causal, {{"labels", zeros({2, 4, 27})}}), full, kRounding));
    }
    CHECK(matches(run(block_local(1), in, causal), in.v, kRounding));
    CHECK(matches(run(local(0), in, causal), in.v, kRounding));
    const Tensor window = run(local(2), in, causal);
    CHECK(matches(run(dilated(2, 1), in, causal), window, kRounding));
    CHECK(matches(run(local(2) | global({}), in, causal), window, kRounding));
    const Tensor heads = cat({window.narrow(1, 0, 1), run(stride(3), in, causal).narrow(1, 1, 1)}, 1);
    CHECK(matches(run(per_head({local(2), stride(3)}), in, causal), heads, kRounding));
  }
  CHECK(matches(run(etc({0, 1, 2}), in, false, {{"labels", zeros({2, 4, 27})}}), run(local(2), in), kRounding));
}

TEST_CASE("added globals equal chosen globals on the joined sequence", "[limits][large]") {
  const auto stack_with = [](const Variant& variant) {
    return nn::TransformerEncoder(8, 2, 2, {.layer = {.hidden = 8, .dropout = 0, .attention = variant}});
  };
  const auto added = stack_with(added_globals(2, local(1)));
  const auto chosen = stack_with(local(1) | global({0, 1}));
  chosen.load_state_dict(added.state_dict(), {.strict = false});
  const Tensor x = randn({1, kLength, 8});
  const Tensor joined = cat({added.state_dict().at("added_tokens.weight").unsqueeze(0), x}, 1);
  CHECK(matches(added(x), chosen(joined).slice(1, 2), kRounding));
}

TEST_CASE("random blocks are distinct, lie outside BigBird's fixed ones, and differ by head and layer",
          "[limits][large]") {
  constexpr int64_t kBlocks = 40;
  const auto seen = [](const Variant& variant, bool causal, int64_t layer) {
    const Tensor zero = zeros({1, 2, kBlocks, 1});
    std::vector<Tensor> shown;
    (*variant({2, 2, 2, 1, layer}))({{}, zero, zero, zero, causal}, {.weights = &shown});
    return shown[0][0] > 0;
  };
  const Tensor p = arange(kBlocks).unsqueeze(1);
  const Tensor u = arange(kBlocks);
  for (const bool causal : {false, true}) {
    const Tensor open = causal ? u <= p : ones({kBlocks, kBlocks}, {DType::boolean});
    const Tensor ends = causal ? u == 0 : (u == 0) | (p == 0) | (u == kBlocks - 1) | (p == kBlocks - 1);
    for (const bool big : {false, true}) {
      const Variant variant = by_name(big ? "bigbird:block=1" : "random:block=1", kBlocks);
      const Tensor fixed = big ? open & (ends | (abs(p - u) <= 1)) : ~open & open;
      const Tensor mask = seen(variant, causal, 0);
      CHECK(!(fixed & ~mask).any().item<bool>());
      CHECK(equal((mask & ~fixed).sum(-1), clamp_max((open & ~fixed).sum(-1), 3).expand({2, kBlocks})));
      CHECK(!equal(mask[0], mask[1]));
      CHECK(!equal(mask, seen(variant, causal, 1)));
      CHECK((mask & ~fixed).any({0, 1}).sum().item<int64_t>() > kBlocks * 3 / 4);
    }
  }
  CHECK_THROWS_WITH(run(random_blocks(), sample(), true), says("reads the sample's length cannot be causal"));
}

TEST_CASE("clustering with one bucket is dense attention", "[limits][large]") {
  const Inputs in = sample();
  const Inputs shared{in.x, in.q, normalize(in.q, -1), in.v};
  const Pattern others = rule([](Expr, Expr i, Expr j) { return i != j; });
  for (const int64_t rounds : {1, 3})
    CHECK(matches(run(reformer({1, rounds, kLength}), in), run(others, shared), kRounding));
  CHECK(matches(run(routing({1, kLength}), in), run({}, in), kRounding));
  CHECK(matches(run(routing({1, kLength}), in, true), run({}, {in.x, in.q, in.q, in.v}, true), kRounding));
}

TEST_CASE("a centroid moves towards its real tokens after the call, and only in training", "[limits][large]") {
  const auto mechanism = routing({.clusters = 2, .size = 2, .decay = 0.5})({2, 1, 1, 2});
  const Tensor centroids = mechanism->state_dict().at("centroids");
  centroids.assign(tensor({{1.0, 0.0}, {-1.0, 0.0}}));
  const Tensor q = tensor({{3.0, 4.0}, {-5.0, 0.0}}).reshape({1, 1, 2, 2});
  const auto call = [&] { (*mechanism)({{}, q, q, q, true}, {.lengths = tensor({1})}); };
  call();
  mechanism->eval();
  call();
  CHECK(holds(centroids, {0.8, 0.4, -1, 0}));
}

TEST_CASE("sorting by a permutation", "[limits][large]") {
  // A block's tokens name it, and the sorter turns that name into one very large logit.
  Inputs in = sample(10);
  in.x = one_hot(floor_divide(arange(10), 4), 8).to(DType::f32).unsqueeze(0);
  const auto sorter = [](int64_t shift) {
    return StateDict{{"sorter.weight", repeat(roll(eye(8).slice(0, 0, 3), shift, 0), {2, 1}) * 200},
                     {"sorter.bias", zeros(6)}};
  };
  CHECK(matches(run(sinkhorn({10, 4}), in, false, sorter(0)), run(block_local(4), in), kRounding));
  CHECK(matches(run(sinkhorn({.max_length = 10, .block = 4, .cut = 3}), in, false, sorter(1)), run({}, in), kRounding));
}

TEST_CASE("projections and compressions that change nothing", "[limits][large]") {
  const Inputs in = sample();
  const StateDict identities{{"key_projection", eye(kLength)}, {"value_projection", eye(kLength)}};
  CHECK(matches(run(linformer({kLength, kLength}), in, false, identities), run({}, in), kRounding));
  for (const bool causal : {false, true})
    CHECK(matches(run(memory_compressed({1, false}), in, causal), run({}, in, causal), kRounding));
}

TEST_CASE("synthesizers at their limits", "[limits][large]") {
  const Inputs in = sample();
  const Variant random = synthesizer({kLength, Form::random});
  const Tensor scores = randn({1, 2, kLength, kLength});
  CHECK(matches(run(random, in, true, {{"scores", 0 * scores}}), running_mean(in.v), kRounding));
  CHECK(matches(run(synthesizer({kLength}), in, false, {{"keys", zeros({1, 2, kLength, 5})}}),
                in.v.mean(2, true).expand(in.v.shape()), kRounding));
  const StateDict factors{{"left", scores}, {"right", eye(kLength).expand(scores.shape())}};
  CHECK(matches(run(synthesizer({kLength, Form::factorized_random, kLength}), in, false, factors),
                run(random, in, false, {{"scores", scores}}), kRounding));
  CHECK(synthesizer({.max_length = kLength, .form = Form::random, .frozen = true})(kSizes)->parameter_count() == 0);
}

TEST_CASE("Performer's error falls with the root of its features", "[limits][large]") {
  manual_seed(1);
  Inputs in = sample(64);
  for (Tensor* x : {&in.q, &in.k}) *x = *x * 0.3;
  const auto error = [&](int64_t features) {
    double total = 0;
    for (int draw = 0; draw < 40; ++draw) total += mse_loss(run(performer({features}), in), run({}, in)).item<double>();
    return std::sqrt(total);
  };
  const double ratio = error(16) / error(1024);
  CHECK((ratio > 8 / 1.5 && ratio < 8 * 1.5));
}

TEST_CASE("Performer draws orthogonal features, and new ones only as it trains", "[limits][large]") {
  const auto mechanism = performer({4, 2})(kSizes);
  const Tensor directions = mechanism->state_dict().at("directions");
  CHECK(matches(matmul(normalize(directions), normalize(directions).mT()), eye(4), kRounding));
  const auto redraws = [&] {
    const Tensor before = directions.clone();
    (*mechanism)(sample(), {});
    return !equal(before, directions);
  };
  CHECK(std::vector{redraws(), redraws(), redraws(), redraws()} == std::vector{false, false, true, false});
  mechanism->eval();
  CHECK(!redraws());
}

TEST_CASE("exponential features stay finite and right for keys far outside exp's range", "[limits][large]") {
  manual_seed(1);
  Inputs in = sample(150);
  in.k = in.k + linspace(-150, 150, 150).unsqueeze(1) * tensor({1.0, -1.0, 0.5, 0.0});
  for (const VariantCase& entry : variant_cases(4, 150)) {
    if (entry.name != "efficient" && entry.name != "performer") continue;
    if (entry.name == "performer") in.k = in.k * 0.2;
    const auto mechanism = entry.variant(kSizes);
    Plain plain{{}, in.q.to(DType::f64), in.k.to(DType::f64), in.v.to(DType::f64), mechanism->state_dict(), true};
    for (auto& [name, weight] : plain.weights) weight = weight.to(DType::f64);
    CHECK(matches(run(entry.variant, in, true, mechanism->state_dict()), entry.oracle(plain).to(DType::f32),
                  {.ulps = 1024}));
  }
}

TEST_CASE("Efficient Attention keeps constant values, and its causal rows are two-sided ones", "[limits][large]") {
  const Inputs in = sample();
  CHECK(matches(run(efficient_attention(), {in.x, in.q, in.k, ones_like(in.v)}, true), ones_like(in.v), kRounding));
  const Inputs prefix{{}, in.q.slice(2, 0, 7), in.k.slice(2, 0, 7), in.v.slice(2, 0, 7)};
  CHECK(matches(run(efficient_attention(), in, true).select(2, 6), run(efficient_attention(), prefix).select(2, 6),
                kRounding));
}

TEST_CASE("recurrence and span at their limits", "[limits][large]") {
  const Inputs in = sample();
  const StateDict weights = transformer_xl()(kSizes)->state_dict();
  const auto recurrent = [&](const RecurrentOptions& options) {
    return run(transformer_xl(options), in, true, weights);
  };
  for (const int64_t segment : {1, 5})
    CHECK(matches(recurrent({segment, kLength}), recurrent({kLength, 0}), kRounding));
  CHECK(matches(recurrent({3, 2, 3, 1}), recurrent({3, 5}), kRounding));
  CHECK(matches(run(adaptive_span({kLength, 2, 1}), in, true), run({}, in, true), kRounding));
}

TEST_CASE("Transformer-XL trains from segment to segment on detached inputs", "[limits][large]") {
  for (const int64_t compressed : {0, 2}) {
    const nn::MultiheadAttention layer(8, 2, {.attention = transformer_xl({4, 4, compressed, 2})});
    layer.eval();
    const Tensor x = randn({2, 12, 8}).requires_grad_();
    nn::Cache cache;
    Tensor last;
    for (; cache.length() < 12; cache.advance(4))
      last = layer(x.narrow(1, cache.length(), 4), {.causal = true, .cache = &cache});
    const Tensor whole = layer(cat({x.slice(1, 0, 8).detach(), x.slice(1, 8)}, 1), {.causal = true}).slice(1, 8);
    CHECK(matches(last, whole, kRounding));
    const std::vector<Tensor> leaves{x, layer.in_proj_weight};
    CHECK(matches(grad(square(last).sum(), leaves), grad(square(whole).sum(), leaves), kRounding));
  }
}

TEST_CASE("a span is clamped after an update, and its penalty joins the loss", "[limits][large]") {
  const auto mechanism = adaptive_span({.max_span = 100, .ramp = 200, .penalty = 0.5})(kSizes);
  const Tensor shares = mechanism->parameters()[0];
  shares.assign(tensor({-0.5, 1.5}));
  Inputs in = sample();
  in.causal = true;
  (0 * (*mechanism)(in, {})).sum().backward();
  CHECK(holds(shares, {0, 1}));
  CHECK(holds(shares.grad(), {25, 25}));
}

TEST_CASE("patterns that reach past the sequence, and calls that they refuse", "[limits][large]") {
  const Inputs in = sample();
  const Inputs exact{{}, in.q.to(DType::f64), in.k.to(DType::f64), in.v.to(DType::f64)};
  for (const Inputs& each : {in, exact}) {
    CHECK(matches(run(local(0) | global({300, 400, 500}), each), each.v, kRounding));
    CHECK(matches(run(stride(1 << 24), each), each.v, kRounding));
  }
  CHECK_THROWS_WITH(run(rule([](Expr, Expr i, Expr j) { return (i * 6364136223846793005 + j) % 3 == 0; }), in),
                    says("overflows"));
  const nn::MultiheadAttention window(8, 2, {.attention = local(2)});
  CHECK_THROWS_WITH(window(in.x, in.x, {.memory_lengths = tensor({3})}), says("cross-attention cannot have a pattern"));
  const nn::MultiheadAttention recurrent(8, 2, {.attention = transformer_xl({5, 5})});
  nn::Cache cache;
  recurrent(in.x, {.causal = true, .cache = &cache});
  cache.advance(kLength);
  CHECK_THROWS_WITH(recurrent(in.x, {.causal = true, .cache = &cache}), says("whole segments of 5 tokens"));
}

TEST_CASE("variants by name", "[limits][large]") {
  const Inputs in = sample();
  for (const std::string& name : names()) {
    INFO(name);
    const Variant variant = by_name(name, kLength);
    CHECK(run(variant, in, variant.has_form(true)).shape() == in.v.shape());
  }
  CHECK(matches(run(by_name(" Local:radius=1 + stride:step=3 & block:block=8 / GLOBAL:globals=2,every=5", kLength), in),
                run(per_head({local(1) | (stride(3) & block_local(8)), global({0, 5})}), in), kRounding));
  CHECK_THROWS_WITH(by_name("longfromer", 8), says("no variant 'longfromer'; there are full, "));
  CHECK_THROWS_WITH(by_name("local:width=3", 8), says("local has no option 'width'; it has radius"));
  CHECK_THROWS_WITH(by_name("local:radius=1.5", 8), says("radius=1.5 is not a whole number"));
  CHECK_THROWS_WITH(by_name("local:radius", 8), says("is not KEY=VALUE"));
  CHECK_THROWS_WITH(by_name("block:block=0", 8), says("the block is 0"));
  CHECK_THROWS_WITH(by_name("local+linear", 8), says("only patterns combine"));
}

}  // namespace heddle::test
