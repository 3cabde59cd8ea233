// Each variant beside its oracle.
#include "table.h"

#include <cmath>

namespace heddle::test {
namespace {

using namespace attention;
using Form = SynthesizerOptions::Form;
using Parts = SparseTransformerOptions::Parts;

template <class T, class F>
Tensor tabulated(int64_t heads, int64_t rows, int64_t columns, const F& value) {
  std::vector<T> values;
  for (int64_t n = 0; n < heads * rows * columns; ++n)
    values.push_back(static_cast<T>(value(n / columns / rows, n / columns % rows, n % columns)));
  return tensor(values, {1, heads, rows, columns});
}

// A weight that has a part for each head of the keys, for each head of the queries.
Tensor each_head(const Plain& p, const Tensor& x, int dim = 1) {
  return repeat_interleave(x, p.heads() / x.size(dim), dim);
}

Tensor products(const Tensor& q, const Tensor& k) {
  return matmul(q, k.mT()) / std::sqrt(static_cast<double>(q.size(3)));
}

Tensor weights_of(const Tensor& scores, const Sees& sees) {
  const Tensor seen = tabulated<bool>(scores.size(1), scores.size(2), scores.size(3), sees);
  const Tensor e = where(seen, exp(where(seen, scores, 0)), 0);
  return e / clamp_min(e.sum(-1, true), 1e-100);
}

Tensor mixed(const Plain& p, const Tensor& scores, const Sees& sees) {
  return matmul(
      weights_of(scores, [&](int64_t h, int64_t i, int64_t j) { return sees(h, i, j) && (!p.causal || j <= i); }), p.v);
}

const Sees kAll = [](int64_t, int64_t, int64_t) { return true; };

auto masked(const Sees& sees) {
  return [=](const Plain& p) { return masked_attention(p, sees); };
}

// Random draws have no formula, so the mask is read from the weights, and patterns_test.cpp checks what it holds.
auto as_drawn(const Variant& variant) {
  return [=](const Plain& p) {
    const Tensor zero = zeros(p.v.shape().with(3, 1));
    std::vector<Tensor> shown;
    (*variant({p.heads(), p.heads(), p.heads(), 1}))({{}, zero, zero, zero, p.causal}, {.weights = &shown});
    const std::vector<bool> seen = (shown[0] > 0).to_vector<bool>();
    return masked_attention(
        p, [&](int64_t h, int64_t i, int64_t j) { return seen[(h * p.length() + i) * p.length() + j]; });
  };
}

Tensor longformer_oracle(const Plain& p, int64_t radius, const std::vector<int64_t>& globals) {
  const auto global = [&](int64_t t) { return std::count(globals.begin(), globals.end(), t) > 0; };
  const Tensor second = linear(p.x, p.weights.at("global_proj.weight"), p.weights.at("global_proj.bias"));
  const std::vector<Tensor> parts = chunk(second.unflatten(2, {3 * p.heads(), -1}).transpose(1, 2), 3, 1);
  return masked_attention(p,
                          [&](int64_t, int64_t i, int64_t j) {
                            return !global(i) && (global(j) || (std::abs(i - j) <= 2 * radius && (i - j) % 2 == 0));
                          }) +
         masked_attention({p.x, parts[0], parts[1], parts[2], {}, p.causal},
                          [&](int64_t, int64_t i, int64_t) { return global(i); });
}

Tensor etc_oracle(const Plain& p, const EtcOptions& o) {
  const auto member = [&](int64_t global, int64_t token) { return (token - o.globals) / o.segment == global; };
  const Tensor labels = tabulated<int64_t>(p.heads(), p.length(), p.length(), [&](int64_t, int64_t i, int64_t j) {
    if ((i < o.globals) == (j < o.globals)) return o.clip + std::clamp(j - i, -o.clip, o.clip);
    return 2 * o.clip + (member(std::min(i, j), std::max(i, j)) ? 1 : 2);
  });
  const Tensor bias = gather(products(p.q, p.weights.at("labels").mT().unsqueeze(0)), 3, labels);
  return mixed(p, products(p.q, p.k) + bias, [&](int64_t, int64_t i, int64_t j) {
    if (j < o.globals) return true;
    return i < o.globals ? !o.restricted || member(i, j) : std::abs(i - j) <= o.radius;
  });
}

// How many rounds bring each pair together. `buckets` is (1, heads, rounds, length).
Tensor meetings(const Plain& p, const Tensor& buckets, int64_t radius, bool with_itself) {
  const std::vector<int64_t> all = buckets.to_vector<int64_t>();
  return tabulated<double>(p.heads(), p.length(), p.length(), [&](int64_t h, int64_t i, int64_t j) {
    int count = 0;
    for (int64_t round = 0; round < buckets.size(2) && (with_itself || i != j) && (!p.causal || j <= i); ++round) {
      const auto own = all.begin() + (h * buckets.size(2) + round) * p.length();
      count += own[i] == own[j] && std::count(own + std::min(i, j), own + std::max(i, j), own[i]) <= radius ? 1 : 0;
    }
    return count;
  });
}

Tensor reformer_oracle(const Plain& p, int64_t radius) {
  const Tensor turned = matmul(p.q.detach().unsqueeze(2), p.weights.at("rotations").mT());
  const Tensor e =
      exp(products(p.q, normalize(p.q, -1))) * meetings(p, cat({turned, -turned}, -1).argmax(-1), radius, false);
  const Tensor total = e.sum(-1, true);
  return where(total == 0, p.v, matmul(e, p.v) / clamp_min(total, 1e-100));
}

Tensor routing_oracle(const Plain& p, int64_t size) {
  const auto nearness = [&](const Tensor& x) {
    return matmul(normalize(p.weights.at("centroids"), -1), normalize(x.detach(), -1).mT());
  };
  if (p.causal) {
    const Tensor e = exp(products(p.q, p.q)) * meetings(p, nearness(p.q).argmax(2, true), size, true);
    return matmul(e, p.v) / e.sum(-1, true);
  }
  const auto picked = [&](const Tensor& x) {  // (1, heads, clusters, length)
    return one_hot(topk(nearness(x), std::min(size, p.length())).indices, p.length()).sum(3).to(DType::f64);
  };
  const Tensor e = exp(products(p.q, p.k)).unsqueeze(2) * picked(p.k).unsqueeze(3);
  const Tensor queries = picked(p.q).unsqueeze(-1);
  return matmul((queries * e / e.sum(-1, true)).sum(2), p.v) / clamp_min(queries.sum(2), 1);
}

Tensor sinkhorn_oracle(const Plain& p, const SinkhornOptions& o, int64_t most_blocks) {
  const int64_t n = p.length();
  const int64_t blocks = (n + o.block - 1) / o.block;
  std::vector<Tensor> summaries;
  for (int64_t first = 0; first < n; first += o.block)
    summaries.push_back((p.causal ? p.x.slice(1, 0, first + 1) : p.x.slice(1, first, first + o.block)).mean(1));
  const Tensor raw = linear(stack(summaries, 1), p.weights.at("sorter.weight"), p.weights.at("sorter.bias"));
  const Tensor logits =
      each_head(p, raw.unflatten(2, {-1, most_blocks}).transpose(1, 2)).slice(3, 0, blocks) / o.temperature;
  Tensor sorting =
      p.causal ? weights_of(logits, [](int64_t, int64_t row, int64_t column) { return column < row; }) : exp(logits);
  for (int64_t round = 0; !p.causal && round < o.iterations; ++round) {
    sorting = sorting / sorting.sum(2, true);
    sorting = sorting / sorting.sum(3, true);
  }
  const auto with_sorted = [&](const Tensor& x) {
    const Tensor rows = pad(x, {0, 0, 0, blocks * o.block - n}).reshape({1, p.heads(), blocks, -1});
    return cat({x, matmul(sorting, rows).reshape(x.shape().with(2, -1))}, 2);
  };
  const auto sees = [&](int64_t, int64_t i, int64_t j) {
    if (j < n) return o.cut == 0 && i / o.block == j / o.block && (!p.causal || j <= i);
    const int64_t block = (j - n) / o.block;
    return (j - n) % o.block < n && (o.cut > 0 ? block < o.cut : block == i / o.block && (!p.causal || block > 0));
  };
  return matmul(weights_of(products(p.q, with_sorted(p.k)), sees), with_sorted(p.v));
}

Tensor linformer_oracle(const Plain& p) {
  const auto projected = [&](const char* name, const Tensor& x) {
    return matmul(p.weights.at(name).slice(1, 0, p.length()), x);
  };
  return matmul(softmax(products(p.q, projected("key_projection", p.k)), -1), projected("value_projection", p.v));
}

// `side` is 0 for the keys and 1 for the values.
Tensor convolved(const Plain& p, int side, int64_t ratio) {
  const Tensor x = pad(side == 0 ? p.k : p.v, {0, 0, 0, (ratio - p.length() % ratio) % ratio});
  const Tensor filters = each_head(p, p.weights.at("compressor.weight")[side], 0).unflatten(1, {ratio, -1});
  const Tensor y = conv1d(x.mT().flatten(1, 2), filters.permute({0, 3, 2, 1}).flatten(0, 1), {},
                          {.stride = ratio, .groups = p.heads()});
  return y.unflatten(1, {p.heads(), -1}).mT();
}

Tensor compressed_oracle(const Plain& p, int64_t ratio) {
  const std::vector<Tensor> null = chunk(each_head(p, p.weights.at("null_slot").unsqueeze(0)), 2, -1);
  const Tensor weights =
      weights_of(products(p.q, cat({null[0], convolved(p, 0, ratio)}, 2)),
                 [&](int64_t, int64_t i, int64_t slot) { return !p.causal || slot * ratio - 1 <= i; });
  return matmul(weights, cat({null[1], convolved(p, 1, ratio)}, 2));
}

Tensor by_features(const Plain& p, const Tensor& q, const Tensor& k, double eps) {
  const Tensor weights = p.causal ? tril(matmul(q, k.mT())) : matmul(q, k.mT());
  return matmul(weights, p.v) / (weights.sum(-1, true) + eps);
}

Tensor performer_oracle(const Plain& p) {
  const auto features = [&](const Tensor& x) {
    const Tensor scaled = x / std::pow(static_cast<double>(x.size(3)), 0.25);
    return exp(linear(scaled, p.weights.at("directions")) - square(scaled).sum(-1, true) / 2);
  };
  return by_features(p, features(p.q), features(p.k), 0);
}

Tensor efficient_oracle(const Plain& p) {
  const Tensor totals = p.causal ? cumsum(exp(p.k), 2) : exp(p.k).sum(2, true);
  const Tensor weights = matmul(softmax(p.q, -1) / totals, exp(p.k).mT());
  return matmul(p.causal ? tril(weights) : weights, p.v);
}

Tensor synthesizer_oracle(const Plain& p, Form form) {
  const auto table = [&](const char* name) { return each_head(p, p.weights.at(name)).slice(2, 0, p.length()); };
  const auto hidden = [&] {
    return linear(p.x, p.weights.at("hidden.weight"), p.weights.at("hidden.bias"))
        .unflatten(2, {p.heads(), -1})
        .transpose(1, 2);
  };
  Tensor scores;
  if (form == Form::dense)
    scores = matmul(relu(hidden()), table("keys").slice(3, 0, -1).mT()) + table("keys").slice(3, -1).mT();
  if (form == Form::random) scores = table("scores");
  if (form == Form::factorized_random) scores = matmul(table("left"), table("right").mT());
  if (form == Form::factorized_dense) {
    const std::vector<Tensor> sides = chunk(hidden(), 2, -1);
    scores = (sides[0].unsqueeze(-1) * sides[1].unsqueeze(-2)).flatten(3);
  }
  scores = scores.slice(3, 0, p.length());
  if (!p.weights.contains("shares")) return mixed(p, scores, kAll);
  const Tensor shares = softmax(p.weights.at("shares"), 0);
  return mixed(p, shares[0] * scores + shares[1] * products(p.q, p.k), kAll);
}

Tensor recurrent_oracle(const Plain& p, const RecurrentOptions& o) {
  std::vector<Tensor> outputs;
  for (int64_t first = 0; first < p.length(); first += o.segment) {
    const int64_t oldest = std::max<int64_t>(first - o.memory, 0);
    const auto window = [&](int side) {
      Tensor tokens = (side == 0 ? p.k : p.v).slice(2, oldest, first + o.segment);
      if (o.compressed == 0) return tokens;
      const int64_t slots = oldest / o.ratio;
      return cat(
          {convolved(p, side, o.ratio).detach().slice(2, std::max<int64_t>(slots - o.compressed, 0), slots), tokens},
          2);
    };
    const Tensor q = p.q.slice(2, first, first + o.segment);
    const Tensor k = window(0);
    const int64_t lead = k.size(2) - q.size(2);
    const int64_t half = q.size(3) / 2;
    const Tensor waves = tabulated<double>(1, k.size(2), 2 * half, [&](int64_t, int64_t distance, int64_t f) {
      const double angle =
          static_cast<double>(distance) * std::pow(10000.0, -static_cast<double>(f % half) / static_cast<double>(half));
      return f < half ? std::cos(angle) : std::sin(angle);
    });
    const Tensor distances = tabulated<int64_t>(p.heads(), q.size(2), k.size(2), [&](int64_t, int64_t i, int64_t j) {
      return std::max<int64_t>(i + lead - j, 0);
    });
    const Tensor by_distance =
        products(q + p.weights.at("distance_bias"), matmul(waves, p.weights.at("distances").mT()));
    const Tensor scores = products(q + p.weights.at("content_bias"), k) + gather(by_distance, 3, distances);
    outputs.push_back(
        matmul(weights_of(scores, [&](int64_t, int64_t i, int64_t j) { return j <= i + lead; }), window(1)));
  }
  return cat(outputs, 2);
}

Tensor distances_in(const Plain& p) {
  return tabulated<double>(1, p.length(), p.length(), [](int64_t, int64_t i, int64_t j) { return i - j; });
}

Tensor span_oracle(const Plain& p, const AdaptiveSpanOptions& o) {
  const Tensor spans = p.weights.at("spans").reshape({-1, 1, 1}) * o.max_span;
  const Tensor fading =
      where(distances_in(p) < o.max_span, clamp((o.ramp + spans - distances_in(p)) / o.ramp, 0, 1), 0);
  const Tensor e = tril(exp(products(p.q, p.k)) * fading);
  return matmul(e, p.v) / e.sum(-1, true);
}

void add_patterns(std::vector<VariantCase>& cases, int64_t b, int64_t max_length) {
  const auto add = [&](const char* name, const Variant& variant, bool bounded, const Sees& sees) {
    cases.push_back({name, variant, masked(sees), bounded});
  };
  const auto near = [](int64_t i, int64_t j, int64_t radius) { return std::abs(i - j) <= radius; };
  const auto spread = [=](int64_t t) { return t % b == 1 && t < 4 * b; };
  const std::vector<int64_t> globals{1, b + 1, 2 * b + 1, 3 * b + 1};
  using I = int64_t;
  add("full", {}, false, kAll);
  add("block", block_local(b), true, [=](I, I i, I j) { return i / b == j / b; });
  add("local", local(b), true, [=](I, I i, I j) { return near(i, j, b); });
  add("stride", stride(3), false, [](I, I i, I j) { return (i - j) % 3 == 0; });
  add("dilated", dilated(b / 2, 3), true, [=](I, I i, I j) { return (i - j) % 3 == 0 && near(i, j, b / 2 * 3); });
  add("global", local(1) | global(globals), true, [=](I, I i, I j) { return near(i, j, 1) || spread(i) || spread(j); });
  add("added globals", added_globals(2, local(b)), true, [=](I, I i, I j) { return near(i, j, b) || i < 2 || j < 2; });
  add("intersection", (stride(2) | only_keys(globals)) & (block_local(2 * b) | stride(3)), false,
      [=](I, I i, I j) { return ((i - j) % 2 == 0 || spread(j)) && (i / (2 * b) == j / (2 * b) || (i - j) % 3 == 0); });
  add("per head", per_head({local(1) & causal(), stride(2)}), false,
      [](I h, I i, I j) { return h % 2 == 0 ? j == i || j == i - 1 : (i - j) % 2 == 0; });
  add("block table", block_table(tensor({{1, 0, 1}, {1, 0, 0}, {0, 1, 1}}), b), true,
      [=](I, I i, I j) { return i / b < 3 && j / b < 3 && std::string_view("101100011")[i / b * 3 + j / b] == '1'; });
  add("own rule", rule([](Expr head, Expr i, Expr j) { return (i + 2 * j + head) % 5 < 2; }), false,
      [](I h, I i, I j) { return (i + 2 * j + h) % 5 < 2; });
  add("sparse strided", sparse_transformer({b}), false,
      [=](I, I i, I j) { return near(i, j, b - 1) || (i - j) % b == 0; });
  add("sparse fixed", sparse_transformer({b, b / 4}), false,
      [=](I, I i, I j) { return i / b == j / b || j % b >= b - b / 4; });
  add("sparse by head", sparse_transformer({b, 0, Parts::by_head}), false,
      [=](I h, I i, I j) { return h % 2 == 0 ? near(i, j, b - 1) : (i - j) % b == 0; });
  const Variant random = by_name("random:count=2,block=" + std::to_string(b / 2), max_length);
  cases.push_back({"random", random, as_drawn(random)});
  cases.push_back({"bigbird", bigbird({b / 4, 2}), as_drawn(bigbird({b / 4, 2}))});
  cases.push_back({"longformer", longformer({b / 2, 2, globals}),
                   [=](const Plain& p) { return longformer_oracle(p, b / 2, globals); }, true});
}

}  // namespace

Tensor masked_attention(const Plain& p, const Sees& sees) { return mixed(p, products(p.q, p.k), sees); }

std::vector<VariantCase> variant_cases(int64_t b, int64_t max_length) {
  std::vector<VariantCase> cases;
  add_patterns(cases, b, max_length);
  const auto add = [&](const std::string& name, const Variant& variant, bool bounded, const auto& oracle) {
    cases.push_back({name, variant, oracle, bounded});
  };
  add("own score", score([](Expr s, Expr, Expr, Expr i, Expr j) { return s + cast(i * j % 3, DType::f32); }), false,
      [](const Plain& p) {
        const Tensor bias =
            tabulated<double>(1, p.length(), p.length(), [](int64_t, int64_t i, int64_t j) { return i * j % 3; });
        return mixed(p, products(p.q, p.k) + bias, kAll);
      });
  add("alibi", alibi(), false, [](const Plain& p) {
    return mixed(p, products(p.q, p.k) - abs(distances_in(p)) * tensor({1 / 16.0, 1 / 256.0}).reshape({2, 1, 1}), kAll);
  });
  for (const bool restricted : {false, true}) {
    const EtcOptions options{3, b, b / 2, 2, restricted};
    add(restricted ? "restricted etc" : "etc", etc(options), false,
        [=](const Plain& p) { return etc_oracle(p, options); });
  }
  add("reformer", reformer({4, 2, b / 2}), true, [=](const Plain& p) { return reformer_oracle(p, b / 2); });
  add("routing", routing({3, b}), true, [=](const Plain& p) { return routing_oracle(p, b); });
  for (const int64_t cut : {0, 2}) {
    const SinkhornOptions options{max_length, b, 3, 0.75, cut};
    add(cut == 0 ? "sinkhorn" : "sortcut", sinkhorn(options), false,
        [=](const Plain& p) { return sinkhorn_oracle(p, options, (max_length + b - 1) / b); });
  }
  add("linformer", linformer({max_length, b}), false, linformer_oracle);
  add("compressed", memory_compressed({3}), false, [](const Plain& p) { return compressed_oracle(p, 3); });
  add("linear", linear_attention(), true,
      [](const Plain& p) { return by_features(p, elu(p.q) + 1, elu(p.k) + 1, 1e-6); });
  add("performer", performer({b + 2}), true, performer_oracle);
  add("efficient", efficient_attention(), true, efficient_oracle);
  for (const Form form : {Form::dense, Form::random, Form::factorized_random, Form::factorized_dense}) {
    for (const bool mix : {false, true}) {
      add((mix ? "mixed synthesizer " : "synthesizer ") + std::to_string(static_cast<int>(form)),
          synthesizer({max_length, form, 3, false, mix}), false,
          [=](const Plain& p) { return synthesizer_oracle(p, form); });
    }
  }
  for (const RecurrentOptions options : {RecurrentOptions{b, b + 1}, RecurrentOptions{b, b / 2, b / 2, 3}}) {
    add(options.compressed == 0 ? "xl" : "compressive", transformer_xl(options), true,
        [=](const Plain& p) { return recurrent_oracle(p, options); });
  }
  const AdaptiveSpanOptions spans{2 * b, b / 2, 0.45};
  add("adaptive span", adaptive_span(spans), true, [=](const Plain& p) { return span_oracle(p, spans); });
  return cases;
}

}  // namespace heddle::test
