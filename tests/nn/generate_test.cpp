// Generation, on fixed distributions and against searches that use no cache.
#include <algorithm>
#include <cmath>

#include "support/everywhere.h"

namespace heddle::test {
namespace {

using nn::Generated;
using nn::Tokens;

constexpr int64_t kWords = 3;
constexpr int64_t kEnd = 2;

nn::Step fixed(const std::vector<float>& probabilities) {
  return [=](const Tensor& tokens, const nn::Context&) {
    return log(tensor(probabilities, tokens.device())).expand({tokens.size(0), 1, std::ssize(probabilities)});
  };
}

struct Model : nn::Module {
  explicit Model(Device device) {
    positions.weight.assign(randn({32, 8}));
    to(device);
  }
  Tensor operator()(const Tensor& ids, const Tensor& memory, const nn::Context& context) const {
    return head(decoder(positions(tokens(ids), context), memory, context));
  }

  nn::Embedding tokens = add("tokens", nn::Embedding(kWords, 8));
  nn::LearnedPositions positions = add("positions", nn::LearnedPositions(32, 8));
  nn::TransformerDecoder decoder = add("decoder", nn::TransformerDecoder(8, 2, 1, {{.hidden = 8, .dropout = 0}}));
  nn::Linear head = add("head", nn::Linear(8, kWords));
};

// Every way to go on from each unfinished sequence, the likeliest first, from passes over whole sequences.
std::vector<Generated> continuations(const Model& model, const Tensor& memory, const Tokens& prompt,
                                     const std::vector<Generated>& live) {
  std::vector<Generated> all;
  for (const Generated& parent : live) {
    Tokens ids = prompt;
    ids.insert(ids.end(), parent.tokens.begin(), parent.tokens.end());
    const Tensor logits = model(tensor(ids, memory.device()).unsqueeze(0), memory, {.causal = true});
    const auto next = log_softmax(logits[0][-1], 0).to_vector<double>();
    for (int64_t token = 0; token < kWords; ++token) {
      Generated& child = all.emplace_back(parent);
      child.tokens.push_back(token);
      child.score = child.log_probability += next[token];
      child.finished = token == kEnd;
    }
  }
  std::stable_sort(all.begin(), all.end(), [](const auto& a, const auto& b) { return a.score > b.score; });
  return all;
}

void check_same(const Generated& actual, const Generated& expected) {
  CHECK(actual.tokens == expected.tokens);
  CHECK(actual.finished == expected.finished);
  CHECK(actual.log_probability == Approx(expected.log_probability).margin(1e-5));
  CHECK(actual.score == Approx(expected.score).margin(1e-5));
}

void check_same(const std::vector<Generated>& actual, const std::vector<Generated>& expected) {
  REQUIRE(actual.size() == expected.size());
  for (size_t i = 0; i < actual.size(); ++i) check_same(actual[i], expected[i]);
}

TEST_CASE("beam search marks what has not finished, and breaks ties by index", "[generate][faults]") {
  everywhere([](Device device) {
    const auto result = [](const Tokens& tokens, double p, bool finished, double length = 1) {
      return Generated{tokens, std::log(p), std::log(p) / length, finished};
    };
    const nn::GenerateOptions options{.max_tokens = 2, .begin = 0, .end = 1, .device = device};
    check_same(nn::beam_search(fixed({0.6, 0.4}), {{}}, options, {4, 0})[0],
               {result({1}, 0.4, true), result({0, 0}, 0.36, false), result({0, 1}, 0.24, true)});
    check_same(nn::beam_search(fixed({0.6, 0.4}), {{}}, options, {4, 1})[0],
               {result({0, 0}, 0.36, false, 2), result({0, 1}, 0.24, true, 2), result({1}, 0.4, true)});
    check_same(nn::beam_search(fixed({0.5, 0, 0.5}), {{}}, options, {2, 0})[0],
               {result({0, 0}, 0.25, false), result({0, 2}, 0.25, false)});
    // Two unlikely endings do not stop a likelier sequence.
    check_same(nn::beam_search(fixed({0.9, 0.1}), {{}}, {3, 0, 1, {}, {}, device}, {2, 0})[0],
               {result({0, 0, 0}, 0.729, false), result({1}, 0.1, true)});
  });
}

TEST_CASE("beam search equals the search without a cache", "[generate][faults]") {
  // The widest never prunes, so the search below is then exhaustive.
  const nn::BeamOptions beam{GENERATE(2, 27), 0};
  const int64_t max_tokens = beam.width == 2 ? 6 : 3;
  everywhere([&](Device device) {
    const Model model(device);
    model.head.bias.detach()[kEnd].assign(-1.5);
    const Tensor memory = randn({1, 4, 8}).to(device);
    std::vector<Generated> results;
    std::vector<Generated> live(1);
    for (int t = 0; t < max_tokens && !live.empty(); ++t) {
      const std::vector<Generated> all = continuations(model, memory, {1, 0}, std::exchange(live, {}));
      for (int64_t rank = 0; rank < std::ssize(all); ++rank) {
        if (all[rank].finished && rank < beam.width) results.push_back(all[rank]);
        if (!all[rank].finished && std::ssize(live) < beam.width) live.push_back(all[rank]);
      }
      const auto leads = [&](const Generated& result) { return result.score >= live[0].score; };
      if (std::ssize(results) >= beam.width && std::any_of(results.begin(), results.end(), leads)) live.clear();
    }
    results.insert(results.end(), live.begin(), live.end());
    std::stable_sort(results.begin(), results.end(), [](const auto& a, const auto& b) { return a.score > b.score; });
    results.resize(std::min(std::ssize(results), beam.width));
    check_same(nn::beam_search(model, {{1, 0}}, {.max_tokens = max_tokens, .end = kEnd, .memory = memory}, beam)[0],
               results);
  });
}

TEST_CASE("both surviving beams may descend from the second", "[generate][faults]") {
  everywhere([](Device device) {
    // The model reads its first new token back from the cache, and that token alone decides what follows.
    const nn::Module owner;
    const Tensor start = tensor({{0.6, 0.4, 0.0, 0.0}}, device);
    const Tensor after = tensor({{0.25, 0.25, 0.25, 0.25}, {0.0, 0.0, 0.55, 0.45}}, device);
    const auto step = [&](const Tensor& tokens, const nn::Context& context) {
      const Tensor seen = context.cache->of(owner).write("tokens", tokens.reshape({-1, 1, 1, 1}), context.offset());
      return log(context.offset() == 0 ? start : after[seen.select(2, 1).flatten()]).unsqueeze(1);
    };
    const auto found = nn::beam_search(step, {{0}}, {.max_tokens = 3, .device = device}, {2, 0})[0];
    CHECK(found[0].tokens == Tokens{1, 2, 2});
    CHECK(std::exp(found[0].score) == Approx(0.4 * 0.55 * 0.55));
    CHECK(std::exp(found[1].score) == Approx(0.4 * 0.55 * 0.45));
  });
}

TEST_CASE("a prompt alone gives what it gives in a padded batch, and one beam is greedy", "[generate][faults]") {
  everywhere([](Device device) {
    const Model model(device);
    const Tensor memory = randn({3, 4, 8}).to(device);
    const std::vector<int64_t> lengths{2, 4, 3};
    const std::vector<Tokens> prompts{{1, 0, 1}, {}, {0}};
    nn::GenerateOptions options{5, 1, kEnd, memory, tensor(lengths, device)};
    std::vector<Tokens> streamed(3);
    const auto greedy = nn::generate(model, prompts, options,
                                     {.on_token = [&](int64_t i, int64_t token) { streamed[i].push_back(token); }});
    const auto beams = nn::beam_search(model, prompts, options, {2});
    for (int i = 0; i < 3; ++i) {
      options = {5, 1, kEnd, memory.narrow(0, i, 1).narrow(1, 0, lengths[i])};
      check_same(greedy[i], nn::generate(model, {prompts[i]}, options)[0]);
      check_same(greedy[i], nn::beam_search(model, {prompts[i]}, options, {1, 0})[0][0]);
      check_same(beams[i], nn::beam_search(model, {prompts[i]}, options, {2})[0]);
      CHECK(streamed[i] == greedy[i].tokens);
    }
  });
}

TEST_CASE("writing more tokens needs no more plans", "[generate]") {
  everywhere([](Device device) {
    const Model model(device);
    const Tensor memory = randn({2, 4, 8}).to(device);
    const auto misses_after = [&](int64_t tokens) {
      const nn::GenerateOptions options{.max_tokens = tokens, .memory = memory};
      nn::generate(model, {{0, 1}, {1}}, options, {.temperature = 1, .top_k = 2});
      nn::beam_search(model, {{0, 1}, {1}}, options, {2});
      return plan_stats().misses();
    };
    misses_after(4);
    const int64_t misses = misses_after(4);
    CHECK(misses_after(12) == misses);
  });
}

TEST_CASE("sampling follows the temperature, top-k and top-p", "[generate]") {
  everywhere([](Device device) {
    const auto check = [&](const nn::SamplingOptions& sampling, const std::vector<double>& expected) {
      constexpr int kDraws = 2000;
      std::vector<double> counts(4);
      for (const Generated& draw : nn::generate(fixed({0.1, 0.4, 0.2, 0.3}), std::vector<Tokens>(kDraws, {0}),
                                                {.max_tokens = 1, .device = device}, sampling))
        ++counts[draw.tokens[0]];
      for (int i = 0; i < 4; ++i) {
        const double p = expected[i];
        CHECK(std::abs(counts[i] / kDraws - p) <= 4 * std::sqrt(p * (1 - p) / kDraws));
      }
    };
    check({}, {0, 1, 0, 0});
    check({.temperature = 1}, {0.1, 0.4, 0.2, 0.3});
    check({.temperature = 0.5}, {1 / 30.0, 16 / 30.0, 4 / 30.0, 9 / 30.0});
    check({.temperature = 1e-30}, {0, 1, 0, 0});
    check({.temperature = 1, .top_k = 2}, {0, 4 / 7.0, 0, 3 / 7.0});
    check({.temperature = 1, .top_k = 9, .top_p = 0.75}, {0, 4 / 9.0, 2 / 9.0, 3 / 9.0});
    check({.temperature = 1, .top_p = 0.01}, {0, 1, 0, 0});
  });
}

TEST_CASE("generation names what is wrong", "[generate]") {
  const nn::Step step = fixed({0.5, 0.5});
  CHECK(nn::generate(step, {}).empty());
  CHECK(nn::beam_search(step, {}).empty());
  CHECK(nn::beam_search(step, {{0}}, {.max_tokens = 0})[0][0].tokens.empty());
  CHECK_THROWS_WITH(nn::generate(step, {{}}), says("no begin token"));
  CHECK_THROWS_WITH(nn::generate(step, {{0}}, {}, {.temperature = -1}), says("temperature"));
  CHECK_THROWS_WITH(nn::generate(step, {{0}}, {}, {.top_p = 0}), says("top_p"));
  CHECK_THROWS_WITH(nn::generate(step, {{0}}, {.memory = zeros({2, 1, 1})}), says("2 rows"));
  CHECK_THROWS_WITH(nn::beam_search(step, {{0}}, {}, {0}), says("width"));
  CHECK_THROWS_WITH(nn::generate(fixed({-1, 1}), {{0}}), says("not finite"));
  CHECK_THROWS_WITH(nn::beam_search(fixed({-1, 1}), {{0}}), says("not finite"));
}

}  // namespace
}  // namespace heddle::test
