// The op table's attention cases. The reference runs the dense definition, and other devices their tiled kernels.
#include <heddle/heddle.h>

#include <cmath>

#include "op_cases.h"

namespace heddle::test {
namespace {

using attention::Options;

// q, k and v.
Sample heads(int64_t batch, Shape counts, int64_t queries, int64_t keys, Shape widths) {
  return {noise({batch, counts[0], queries, widths[0]}), noise({batch, counts.back(), keys, widths[0]}),
          noise({batch, counts.back(), keys, widths.back()})};
}

Sample operator+(Sample sample, const Data& more) {
  sample.push_back(more);
  return sample;
}

// Both results as one tensor, so that both get a gradient.
Tensor both(In x, const Options& options) {
  const auto [output, total] = attention::attend(x[0], x[1], x[2], options);
  return cat({output, where(total == -kInf, 0, total).unsqueeze(-1).to(output.dtype())}, -1);
}

OpCase& add(OpTable& table, const std::string& name, const std::function<Options(In)>& options) {
  return table.add("attention " + name, [options](In x) { return both(x, options(x)); }).within(32);
}

OpCase& add_fixed(OpTable& table, const std::string& name, const Options& options) {
  return add(table, name, [options](In) { return options; }).on(heads(2, 2, 3, 5, 4)).large(heads(1, 2, 130, 150, 8));
}

}  // namespace

void add_attention_cases(OpTable& table) {
  using attention::causal;
  const auto window = attention::rule([](Expr, Expr i, Expr j) { return abs(i - j) <= 1; });
  const auto checkered = attention::rule([](Expr head, Expr i, Expr j) { return (i / 64 + j / 2 + head) % 3 == 0; });

  table.add("scaled_dot_product_attention", [](In x) { return scaled_dot_product_attention(x[0], x[1], x[2]); })
      .gives({reals({1, 1, 1, 1}, {1}), reals({1, 1, 2, 1}, {0, std::log(3.0)}), reals({1, 1, 2, 2}, {4, 0, 0, 8})},
             reals({1, 1, 1, 2}, {1, 6}))
      .on(heads(2, {4, 2}, 3, 2, {3, 5}))
      .large(heads(2, {3, 1}, 65, 129, {17, 70}))
      .large(heads(1, 1, 5, 70, 256))
      .within(32);
  table
      .add("causal attention ends at the last key",
           [](In x) { return scaled_dot_product_attention(x[0], x[1], x[2], {causal()}); })
      .gives({reals({1, 1, 2, 1}, {0, 0}), reals({1, 1, 5, 1}, {0, 0, 0, 0, 0}), counted({1, 1, 5, 1})},
             reals({1, 1, 2, 1}, {2.5, 3}))
      .gives({reals({1, 1, 3, 1}, {0, 0, 0}), reals({1, 1, 2, 1}, {0, 0}), reals({1, 1, 2, 1}, {1, 3})},
             reals({1, 1, 3, 1}, {0, 1, 2}));

  add_fixed(table, "causal", {.pattern = causal()}).on(heads(1, 1, 4, 2, 2)).large(heads(1, {2, 1}, 197, 197, 16));
  add_fixed(table, "with a scale", {.scale = 0.3});
  add_fixed(table, "in a window", {.pattern = window});
  add_fixed(table, "by head and causal", {.pattern = checkered & causal()});
  add_fixed(table, "in a union", {.pattern = (window & causal()) | checkered});
  add_fixed(table, "with dropout", {.pattern = causal(), .dropout = 0.3});
  add_fixed(table, "with room to spare", {.pattern = window & causal(), .dropout = 0.1, .key_count = 4});
  add(table, "by a table",
      [](In x) {
        const Tensor global = arange(x[1].size(2)) % 70 == 1;
        return Options{
            attention::rule([](Expr, Expr i, Expr j, Expr global) { return i == j || global[j] != 0; }, {global})};
      })
      .on(heads(2, 1, 4, 4, 2))
      .large(heads(1, 1, 140, 140, 4));

  const auto lengths_of = [](In x) { return x[0].size(2) - arange(x[0].size(0), x[0].device()) * (x[0].size(2) / 3); };
  const std::vector<std::pair<const char*, attention::Pattern>> gathering{
      {"in parts", (window | attention::stride(2) | attention::global({1, 64, 130})) & causal()},
      {"by each sample's length", attention::sized_rule([](Expr, Expr i, Expr j, Expr n) { return i + j >= n - 1; })}};
  for (const auto& [name, pattern] : gathering) {
    add(table, name,
        [=, pattern = pattern](In x) {
          return Options{.pattern = pattern, .key_lengths = lengths_of(x), .query_lengths = lengths_of(x)};
        })
        .on(heads(2, {2, 1}, 5, 5, 2))
        .large(heads(2, 1, 135, 135, 4));
  }

  table.add("causal_product", [](In x) { return attention::causal_product(x[0], x[1], x[2]); })
      .gives({reals({1, 1, 2, 1}, {1, 2}), reals({1, 1, 2, 1}, {3, 4}), reals({1, 1, 2, 1}, {5, 6})},
             reals({1, 1, 2, 1}, {15, 78}))
      .on(heads(2, 2, 3, 3, {2, 3}))
      .large(heads(1, 2, 300, 300, {70, 65}))
      .large(heads(2, 1, 33, 33, {16, 17}))
      .within(32);
  for (const bool of_values : {false, true}) {
    for (const bool by_feature : {false, true}) {
      // A scale that rises now and then, at other tokens in each feature.
      const auto scaled = [=](In x) {
        const Tensor& side = x[of_values ? 2 : 1];
        const Tensor feature = arange(by_feature ? side.size(3) : 1, side.device());
        const Tensor steps =
            floor_divide(arange(side.size(2), side.device()).unsqueeze(1) + feature % 2, side.size(2) / 3 + 1);
        return attention::causal_product(x[0], x[1], x[2],
                                         {steps.expand(side.shape().with(3, feature.numel())), of_values});
      };
      table
          .add(std::string("causal_product with scaled ") + (of_values ? "values" : "keys") +
                   (by_feature ? " by feature" : ""),
               scaled)
          .on(heads(1, 2, 5, 5, {2, 3}))
          .large(heads(1, 1, 140, 140, {5, 3}))
          .within(32);
    }
  }
  table.add("running_max", [](In x) { return attention::running_max(x[0], 0); })
      .gives({reals({4, 1}, {-1, -3, 2, 0})}, reals({4, 1}, {-1, -1, 2, 2}))
      .on({noise({4, 3})})
      .large({noise({300})})
      .derivatives(0);

  add(table, "with padding",
      [](In x) {
        const Tensor sample = arange(x[0].size(0), x[0].device());
        const int64_t keys = x[1].size(2);
        return Options{.key_starts = sample % 2 * (keys / 2),
                       .key_lengths = keys - sample * (keys / 3),
                       .query_lengths = x[0].size(2) - sample * (x[0].size(2) / 2)};
      })
      .on(heads(3, 1, 3, 6, 2))
      .large(heads(3, 1, 70, 140, 4));

  const auto relative = [](Expr s, Expr batch, Expr head, Expr i, Expr j, Expr slopes, Expr offsets) {
    return where(j == 1 && batch == 1, -kInf, tanh(s) * slopes[head] + offsets[clamp(i - j, -2, 2) + 2]);
  };
  add(table, "with a score rule",
      [=](In x) {
        return Options{.pattern = causal(), .score = attention::score(relative, {x[3], x[4]})};
      })
      .on(heads(2, 3, 3, 4, 2) + noise(3) + noise(5))
      .large(heads(2, 3, 70, 70, 4) + noise(3) + noise(5))
      .within(128);  // a table's gradient sums thousands of terms that mostly cancel
  table.add("attention weights", [](In x) { return attention::weights(x[0], x[1], {causal()}).to(x[0].dtype()); })
      .gives({reals({1, 1, 2, 1}, {0, 0}), reals({1, 1, 2, 1}, {1, 2})}, reals({1, 1, 2, 2}, {1, 0, 0.5, 0.5}))
      .on({noise({2, 2, 3, 2}), noise({2, 1, 3, 2})});
  table.add("rms_norm", [](In x) { return rms_norm(x[0], x[1], 0); })
      .gives({reals({1, 2}, {1, 7}), reals({2, 1})}, reals({1, 2}, {0.4, 1.4}))
      .on({noise({3, 4}), noise(4)});
}

}  // namespace heddle::test
