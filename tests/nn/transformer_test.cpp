// Attention layers and stacks: what they equal in the limit, and that order, padding and caches change nothing.
#include "support/everywhere.h"

namespace heddle::test {
namespace {

constexpr Tolerance kRounding{.ulps = 64};
const nn::Context kCausal{.causal = true};

Tensor noise(const Shape& shape, Device device) { return randn(shape).to(device); }

template <class Layer>
Layer on(Device device, const Layer& layer) {
  layer.to(device);
  return layer;
}

TEST_CASE("a query with no key gives nothing, and a hidden NaN stays hidden", "[attention][faults]") {
  everywhere([](Device device) {
    const auto column = [&](std::initializer_list<double> values) {
      return tensor(values, device).reshape({1, 1, -1, 1}).clone().requires_grad_();
    };
    const Tensor q = column({0, 0});
    const Tensor k = column({0, 0});
    const Tensor v = column({1, 3});
    const auto first_query = attention::rule([](Expr, Expr i, Expr) { return i == 0; });
    const Tensor y = scaled_dot_product_attention(q, k, v, {first_query});
    y.sum().backward();
    CHECK(holds(y, {2, 0}));
    CHECK(holds(v.grad(), {0.5, 0.5}));
    CHECK(holds(q.grad(), {0, 0}));
    CHECK(holds(k.grad(), {0, 0}));
    const auto first_key = attention::rule([](Expr, Expr, Expr j) { return j == 0; });
    CHECK(holds(scaled_dot_product_attention(q, column({0, kNan}), v, {first_key}), {1, 1}));
    CHECK(holds(
        scaled_dot_product_attention(q, column({0, kNan}), column({1, kNan}), {.key_lengths = tensor({1}, device)}),
        {1, 1}));
  });
}

TEST_CASE("attention layers in the limit", "[attention]") {
  everywhere([](Device device) {
    const auto layer = on(device, nn::MultiheadAttention(8, 2, {.bias = false}));
    const Tensor x = noise({2, 5, 8}, device);
    const std::vector<Tensor> qkv = split(linear(x, layer.in_proj_weight), 8, 2);

    std::vector<Tensor> heads;
    for (const int64_t start : {0, 4}) {
      const auto head = [&](int i) { return qkv[i].narrow(2, start, 4); };
      heads.push_back(matmul(softmax(matmul(head(0), head(1).mT()) / 2, -1), head(2)));
    }
    CHECK(matches(layer(x), layer.out_proj(cat(heads, 2)), kRounding));
    CHECK(matches(layer(x, x), layer(x), kRounding));
    CHECK(matches(layer(x, x, x.clone()), layer(x), kRounding));
    CHECK(matches(layer(x, kCausal).select(1, 2), layer(x.slice(1, 0, 3)).select(1, 2), kRounding));
    CHECK(matches(layer(zeros_like(x), x).select(1, 0), layer.out_proj(qkv[2].mean(1)), kRounding));

    const auto grouped = on(device, nn::MultiheadAttention(8, 2, {.bias = false, .kv_heads = 1}));
    const std::vector<Tensor> rows = split(grouped.in_proj_weight.detach(), {8, 4, 4});
    layer.in_proj_weight.assign(cat({rows[0], rows[1], rows[1], rows[2], rows[2]}));
    layer.out_proj.weight.assign(grouped.out_proj.weight.detach());
    CHECK(matches(grouped(x), layer(x), kRounding));
  });
  CHECK_THROWS_WITH(nn::MultiheadAttention(8, 3), says("does not divide into 3 heads"));
  CHECK_THROWS_WITH(nn::MultiheadAttention(8, 2)(zeros({5, 8})), says("(batch, length, 8)"));
}

TEST_CASE("attention gives its weights on request, and drops none in eval mode", "[attention][faults]") {
  everywhere([](Device device) {
    const auto layer = on(device, nn::MultiheadAttention(8, 1, {.dropout = 0.5, .bias = false}));
    const Tensor x = noise({2, 5, 8}, device);
    const Tensor dropped = layer(x, kCausal);
    layer.eval();
    std::vector<Tensor> weights;
    const Tensor y = layer(x, {.causal = true, .weights = &weights});
    REQUIRE(weights.size() == 1);
    CHECK(matches(weights[0], tril(weights[0])));
    CHECK(matches(y, layer.out_proj(matmul(weights[0].squeeze(1), linear(x, layer.in_proj_weight.slice(0, 16)))),
                  kRounding));
    CHECK(!matches(dropped, y, kRounding));
  });
}

TEST_CASE("a mechanism of one's own plugs in, with its weights", "[attention]") {
  struct Gain : attention::Mechanism {
    nn::Parameter gain = add("gain", full(1, 3));
    Tensor mix(const attention::Inputs& in) const override { return gain * in.v; }
  };
  const attention::Variant gain([](const attention::Sizes&) { return std::make_shared<Gain>(); });
  everywhere([&](Device device) {
    const auto layer = on(device, nn::MultiheadAttention(8, 2, {.attention = gain, .bias = false}));
    const Tensor x = noise({2, 5, 8}, device);
    CHECK(matches(layer(x), layer.out_proj(3 * linear(x, layer.in_proj_weight.slice(0, 16))), kRounding));
    layer(x).sum().backward();
    CHECK(layer.state_dict().contains("mechanism.gain"));
    for (const Tensor& weight : layer.parameters()) CHECK(weight.grad().defined());
  });
}

TEST_CASE("positions have their published values", "[transformer]") {
  everywhere([](Device device) {
    CHECK(holds(nn::sinusoids(tensor({2}, device), 4, 100), {std::sin(2), std::cos(2), std::sin(0.2), std::cos(0.2)}));
    CHECK(holds(nn::rotate(tensor({{1.0, 0.0, 0.0, 1.0}}, device), 2, 100),
                {std::cos(2), -std::sin(0.2), std::sin(2), std::cos(0.2)}));
    std::vector<Tensor> weights;
    on(device, nn::MultiheadAttention(3, 3, {.attention = attention::alibi()}))(zeros({1, 2, 3}, {.device = device}),
                                                                                {.weights = &weights});
    const Tensor last = weights[0][0].select(1, 1);
    CHECK(holds(last.select(1, 0) / last.select(1, 1), {std::exp(-1 / 16.0), std::exp(-1 / 256.0), std::exp(-0.25)}));
  });
  CHECK_THROWS_WITH(nn::LearnedPositions(4, 2)(zeros({1, 5, 2})), says("5 tokens are more than the 4"));
}

// Positions and a decoder, in each form that decodes with a cache.
struct Decoder : nn::Module {
  explicit Decoder(const std::string& form)
      : form(form), stack(add("stack", nn::TransformerDecoder(8, 2, 2, {options(form)}))) {}

  static nn::TransformerOptions options(const std::string& form) {
    nn::TransformerOptions options{.hidden = 8, .dropout = 0};
    if (form == "rotary") options.rotary_base = 100;
    if (form == "alibi") options.attention = attention::alibi();
    if (form == "rule") options.attention = attention::rule([](Expr, Expr i, Expr j) { return i - j < 3; });
    if (form == "grouped")
      options = {.hidden = 8,
                 .dropout = 0,
                 .activation = nn::Activation::swiglu,
                 .norm_first = true,
                 .rms_norm = true,
                 .kv_heads = 1};
    return options;
  }

  Tensor operator()(Tensor x, const Tensor& memory, const nn::Context& context = kCausal) const {
    if (form == "learned") x = learned(x, context);
    if (form == "sinusoidal") x = nn::SinusoidalPositions()(x, context);
    return stack(x, memory, context);
  }

  std::string form;
  nn::TransformerDecoder stack;
  nn::LearnedPositions learned = add("learned", nn::LearnedPositions(80, 8));
};

std::string any_form() { return GENERATE("learned", "sinusoidal", "rotary", "alibi", "grouped", "rule"); }

TEST_CASE("later tokens and padding change no output", "[transformer]") {
  const std::string form = any_form();
  INFO(form);
  everywhere([&](Device device) {
    const NoGrad no_grad;
    const auto model = on(device, Decoder(form));
    const Tensor x = noise({2, 6, 8}, device);
    const Tensor memory = noise({2, 5, 8}, device);
    const Tensor start = x.slice(1, 0, 4);
    const Tensor other = noise({2, 2, 8}, device);
    CHECK(matches(model(x, memory).slice(1, 0, 4), model(start, memory), kRounding));
    CHECK(matches(model(cat({start, other}, 1), memory).slice(1, 0, 4), model(start, memory), kRounding));

    for (const bool causal : {false, true}) {
      const Tensor alone = model(start.slice(0, 1), memory.slice(0, 1).slice(1, 0, 3), {.causal = causal})[0];
      const Tensor sources = tensor({5, 3}, device);
      const Tensor right =
          model(x, memory, {.causal = causal, .lengths = tensor({6, 4}, device), .memory_lengths = sources});
      const Tensor left = model(cat({other, start}, 1), memory,
                                {.causal = causal, .starts = tensor({0, 2}, device), .memory_lengths = sources});
      CHECK(matches(right[1].slice(0, 0, 4), alone, kRounding));
      CHECK(matches(left[1].slice(0, 2), alone, kRounding));
    }
  });
}

TEST_CASE("cached decoding equals the parallel pass, and reuses its plans", "[transformer]") {
  const std::string form = any_form();
  INFO(form);
  const int64_t length = is_simulated() ? 12 : 70;  // past two doublings of the cache, and one tile
  everywhere([&](Device device) {
    const NoGrad no_grad;
    const auto model = on(device, Decoder(form));
    const Tensor x = noise({2, length, 8}, device);
    const Tensor memory = noise({2, 5, 8}, device);
    nn::Context context{.causal = true, .memory_lengths = tensor({5, 3}, device)};
    const Tensor whole = model(x, memory, context);
    nn::Cache cache;
    context.cache = &cache;
    for (int64_t t = 0, count = 3; t < length; t += count, count = 1) {
      const int64_t misses = plan_stats().misses();
      CHECK(matches(model(x.narrow(1, t, count), memory, context), whole.narrow(1, t, count), kRounding));
      cache.advance(count);
      // New plans serve the prompt, the first step, a step that grows the cache and the one after it. A rule's list
      // of tiles also shrinks once, when its window has left the first tile.
      const bool new_shapes = t <= 3 || t % 32 < 2 || (form == "rule" && t == 66);
      INFO("at token " << t);
      if (!new_shapes) CHECK(plan_stats().misses() == misses);
    }
  });
}

TEST_CASE("a cache refuses what it cannot do", "[transformer]") {
  const nn::MultiheadAttention layer(8, 2);
  const Tensor x = zeros({1, 2, 8});
  nn::Cache cache;
  CHECK_THROWS_WITH(layer(x, {.causal = true, .cache = &cache}), says("NoGrad"));
  const NoGrad no_grad;
  CHECK_THROWS_WITH(layer(x, {.cache = &cache}), says("only causal"));
  cache.advance(2);
  CHECK_THROWS_WITH(layer(x, {.causal = true, .cache = &cache}), says("has not seen"));
}

TEST_CASE("every weight of a Transformer gets a gradient", "[transformer][faults]") {
  const bool norm_first = GENERATE(false, true);
  everywhere([&](Device device) {
    const auto model = on(device, nn::Transformer(8, 2, 1, 1, {.layer = {.hidden = 8, .norm_first = norm_first}}));
    const Tensor y = model(noise({2, 5, 8}, device), noise({2, 4, 8}, device));
    (y * randn_like(y)).sum().backward();
    CHECK(model.parameters().size() == 34);  // as in PyTorch
    for (const auto& [name, weight] : model.named_parameters()) {
      INFO(name);
      CHECK(weight.grad().norm().item<double>() > 1e-4);
    }
  });
}

nn::TransformerEncoder droppable(int64_t depth, double rate, bool learned = false) {
  return {8, 2, depth, {{.hidden = 8, .dropout = 0}, false, rate, learned}};
}

TEST_CASE("LayerDrop in the limit, and pruning equals skipping", "[layerdrop]") {
  everywhere([](Device device) {
    const Tensor x = noise({2, 5, 8}, device);
    const auto plain = on(device, droppable(2, 0));
    CHECK(matches(plain(x), plain.layers[1](plain.layers[0](x)), kRounding));
    const auto empty = on(device, droppable(2, 1));
    CHECK(matches(empty(x), x));
    empty.eval();
    CHECK(matches(empty(x), empty.layers[1](empty.layers[0](x)), kRounding));

    const auto stack = on(device, droppable(4, 0.5));
    Generator coins = generator();
    nn::LayerList ran;
    const Tensor skipping = stack(x);
    square(skipping).sum().backward();
    for (int64_t i = 0; i < 4; ++i) {
      const bool runs = coins.uniform() >= 0.5;
      CHECK(stack.layers[i].linear1.weight.grad().defined() == runs);
      if (runs) ran.push_back(i);
    }
    REQUIRE(ran.size() % 4 != 0);
    stack.eval();
    const Tensor whole = stack(x);
    const size_t names = stack.state_dict().size();
    stack.keep(ran);
    CHECK(matches(stack(x), skipping, kRounding));
    CHECK(stack.state_dict().size() == names);
    stack.keep_all();
    CHECK(matches(stack(x), whole, kRounding));
  });
  CHECK_THROWS_WITH(droppable(2, 1.5), says("not in [0, 1]"));
  CHECK_THROWS_WITH(droppable(2, 0).keep({2}), says("no layer 2"));
  CHECK_THROWS_WITH(droppable(2, 0).keep({1, 1}), says("once each"));
}

TEST_CASE("only kept layers have caches", "[layerdrop]") {
  std::vector<std::shared_ptr<attention::Mechanism>> mechanisms;
  const attention::Variant listed(
      [&](const attention::Sizes&) { return mechanisms.emplace_back(std::make_shared<attention::Softmax>()); });
  const nn::TransformerEncoder stack(8, 2, 2, {.layer = {.hidden = 8, .attention = listed}});
  nn::TransformerEncoder(stack).keep({1});  // copies share the choice
  const NoGrad no_grad;
  nn::Cache cache;
  stack(zeros({1, 2, 8}), {.causal = true, .cache = &cache});
  CHECK(cache.of(*mechanisms[0]).empty());
  CHECK(!cache.of(*mechanisms[1]).empty());
}

TEST_CASE("layers are chosen evenly, or by search", "[layerdrop]") {
  const auto stack = droppable(6, 0.5);
  CHECK(nn::evenly_spaced_layers(stack, 3) == nn::LayerList{0, 2, 4});
  CHECK(nn::evenly_spaced_layers(stack, 4) == nn::LayerList{0, 1, 3, 4});
  CHECK(nn::evenly_spaced_layers(stack, 2) == nn::LayerList{0, 3});
  CHECK(nn::evenly_spaced_layers(stack, 0).empty());
  CHECK_THROWS_WITH(nn::evenly_spaced_layers(stack, 7), says("7 of 6"));

  int calls = 0;
  const auto loss = [&] {
    ++calls;
    CHECK(!stack.training());
    return static_cast<double>(std::abs(stack.kept()[0] - 1) + std::abs(stack.kept()[1] - 5));
  };
  CHECK(nn::search_layers(stack, 2, loss) == nn::LayerList{1, 5});
  CHECK(calls == 15);
  CHECK(nn::search_layers(stack, 2, loss, 4).size() == 2);
  CHECK(calls == 19);
  CHECK_THROWS_WITH(nn::search_layers(stack, 2, []() -> double { throw Error("no data"); }), says("no data"));
  CHECK(stack.training());
  CHECK(stack.kept().size() == 6);
  CHECK_THROWS_WITH(nn::least_dropped_layers(stack, 2), says("learn_drop_rates"));
}

TEST_CASE("a harmful layer learns to be dropped", "[layerdrop]") {
  everywhere([](Device device) {
    // Each layer adds a constant, and the second one's leads away from the target.
    const nn::TransformerEncoder stack(8, 2, 3, {{.hidden = 8, .dropout = 0, .norm_first = true}, false, 0.3, true});
    for (const Tensor& weight : stack.parameters()) weight.assign(0);
    for (const int i : {0, 1, 2}) stack.layers[i].linear2.bias.assign(i == 1 ? -1 : 1);
    stack.to(device);
    optim::SGD optimizer({stack.drop_logits}, {.lr = 0.02});
    for (int step = 0; step < 5; ++step) {
      const Tensor y = stack(zeros({1, 2, 8}, {.device = device}));
      CHECK(matches(y, round(y)));  // the gates are hard
      square(y - 3).mean().backward();
      optimizer.step();
    }
    CHECK(nn::least_dropped_layers(stack, 2) == nn::LayerList{0, 2});
    CHECK(stack.drop_rates()[1].item<double>() > 0.35);
    CHECK(holds(stack.drop_rates().mean(), {0.3}));
  });
}

}  // namespace
}  // namespace heddle::test
