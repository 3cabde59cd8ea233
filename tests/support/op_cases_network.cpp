// Op cases: convolution, pooling, normalisation and losses.
#include <heddle/heddle.h>

#include <cmath>

#include "support/op_cases.h"

namespace heddle::test {
namespace {

const double kLn2 = std::log(2);
const double kLn3 = std::log(3);

// Winograd's transforms scale terms by up to 8 along each axis, and their sums then cancel.
constexpr double kWinogradUlps = 64;

Tensor optional(In x, size_t i) { return i < x.size() ? x[i] : Tensor(); }

// Images, filters and a bias.
Sample conv_sample(const Shape& images, const Shape& filters) {
  return {noise(images), noise(filters), noise(filters[0])};
}

void add_convolutions(OpTable& t) {
  const auto conv = [&](const std::string& name, const ConvOptions& options) -> OpCase& {
    const auto op = [options](In x) {
      return (x[1].dim() == 3 ? conv1d : conv2d)(x[0], x[1], optional(x, 2), options);
    };
    return t.add(name, op);
  };
  const Data image = counted({1, 3, 3});
  const Data filter = counted({1, 1, 2, 2});
  conv("conv2d", {})
      .gives({image, filter, reals({100})}, reals({1, 2, 2}, {137, 147, 167, 177}))
      .on(conv_sample({2, 2, 4, 3}, {3, 2, 3, 2}))
      .on({noise({2, 3, 3}), noise({1, 2, 3, 3})})
      .large(conv_sample({2, 17, 7, 9}, {33, 17, 1, 1}))
      .large(conv_sample({3, 1, 9, 17}, {7, 1, 3, 3}))
      .large(conv_sample({1, 5, 8, 9}, {17, 5, 2, 7}));
  conv("conv2d, padding", {.padding = {1, 2}})
      .gives({counted({1, 1, 1}), filter}, reals({1, 2, 4}, {0, 4, 3, 0, 0, 2, 1, 0}))
      .on(conv_sample({2, 1, 2, 2}, {2, 1, 3, 3}))
      .large(conv_sample({2, 3, 13, 17}, {32, 3, 5, 5}));
  conv("conv2d, stride", {.stride = 2, .padding = 1})
      .gives({image, filter}, reals({1, 2, 2}, {4, 18, 36, 77}))
      .on(conv_sample({2, 2, 4, 3}, {2, 2, 3, 3}))
      .large(conv_sample({2, 16, 9, 12}, {17, 16, 3, 3}))
      .large(conv_sample({2, 7, 9, 8}, {16, 7, 1, 1}));
  conv("conv2d, dilation", {.dilation = 2})
      .gives({image, filter}, reals({1, 1, 1}, {64}))
      .on(conv_sample({2, 2, 4, 3}, {2, 2, 2, 2}))
      .large(conv_sample({1, 16, 9, 7}, {16, 16, 3, 3}));
  conv("conv2d, groups", {.groups = 2})
      .gives({counted({4, 1, 1}), counted({2, 2, 1, 1})}, reals({2, 1, 1}, {5, 25}))
      .on(conv_sample({2, 4, 2, 3}, {4, 2, 2, 2}))
      .on(conv_sample({1, 2, 3, 3}, {4, 1, 2, 2}))
      .large(conv_sample({1, 32, 7, 6}, {34, 16, 3, 3}));
  conv("conv2d, everything", {.stride = {3, 2}, .padding = {2, 1}, .dilation = {1, 2}, .groups = 3})
      .on(conv_sample({2, 3, 3, 4}, {3, 1, 2, 2}))
      .large(conv_sample({3, 9, 17, 13}, {21, 3, 3, 2}));
  for (const int64_t stride : {1, 2}) {
    conv("conv2d, depthwise, stride " + std::to_string(stride), {.stride = stride, .padding = 1, .groups = 17})
        .large(conv_sample({3, 17, 9, 13}, {17, 1, 3, 3}))
        .large(conv_sample({1, 17, 7, 8}, {34, 1, 5, 4}));
  }
  for (const int64_t kernel : {3, 5}) {
    for (const int64_t padding : {int64_t{0}, kernel / 2, kernel}) {
      OpCase& c = conv("conv2d, Winograd " + to_string(Shape{kernel, padding}), {.padding = padding});
      const int64_t side = 13 + kernel - 2 * padding;  // for a result of 14 x 13
      c.large(conv_sample({1, 16, side, side - 1}, {16, 16, kernel, kernel})).within(kWinogradUlps);
      if (padding != kernel / 2) continue;
      c.large(conv_sample({3, 17, 9, 7}, {19, 17, kernel, kernel}));
      c.large(conv_sample({16, 16, 3, 3}, {33, 16, kernel, kernel}));
    }
  }
  const auto pooled = [](In x) { return max_pool2d(conv2d(x[0], x[1], x[2], {.padding = 2}), 2); };
  t.add("conv2d, then max_pool2d", pooled)
      .large(conv_sample({3, 3, 12, 9}, {32, 3, 5, 5}))
      .large(conv_sample({4, 16, 8, 8}, {16, 16, 5, 5}))
      .within(kWinogradUlps);

  conv("conv1d", {})
      .gives({counted({1, 4}), counted({1, 1, 2}), reals({10})}, reals({1, 3}, {15, 18, 21}))
      .on(conv_sample({2, 3, 5}, {4, 3, 2}))
      .large(conv_sample({2, 17, 97}, {16, 17, 3}));
  conv("conv1d, everything", {.stride = 2, .padding = 1, .dilation = 2, .groups = 2})
      .gives({counted({2, 3}), counted({2, 1, 2})}, reals({2, 2}, {4, 2, 20, 15}))
      .on(conv_sample({3, 4, 5}, {2, 2, 2}))
      .large(conv_sample({2, 14, 130}, {18, 7, 5}));
}

void add_pools(OpTable& t) {
  using Pool = Tensor (*)(const Tensor&, Size2, const PoolOptions&);
  // The result is that for the 3 x 3 image 1, ..., 9.
  const auto images = [&](const char* name, Pool op, Size2 kernel, const PoolOptions& options,
                          const Data& result) -> OpCase& {
    return t.add(name, [=](In x) { return op(x[0], kernel, options); })
        .gives({counted({1, 3, 3})}, result)
        .on({noise({2, 1, 4, 5})})
        .large({noise({2, 17, 9, 7})});
  };
  const PoolOptions padded{.stride = 2, .padding = 1};
  const PoolOptions overhang{.stride = 3, .padding = 1, .ceil_mode = true};
  images("max_pool2d", max_pool2d, 2, {}, reals({1, 1, 1}, {5})).large({noise({3, 32, 28, 26})});
  images("max_pool2d, overlap", max_pool2d, {2, 3}, {.stride = 1}, reals({1, 2, 1}, {6, 9}));
  images("max_pool2d, padding", max_pool2d, 3, padded, reals({1, 2, 2}, {5, 6, 8, 9}));
  images("max_pool2d, dilation", max_pool2d, 2, {.stride = 1, .dilation = {2, 1}}, reals({1, 1, 2}, {8, 9}));
  images("max_pool2d, ceil", max_pool2d, 2, {.ceil_mode = true}, reals({1, 2, 2}, {5, 6, 8, 9}));
  images("max_pool2d, gaps", max_pool2d, 2, overhang, reals({1, 2, 2}, {1, 3, 7, 9}));
  images("avg_pool2d", avg_pool2d, 2, {}, reals({1, 1, 1}, {3})).large({noise({3, 32, 28, 26})});
  images("avg_pool2d, padding", avg_pool2d, 2, padded, reals({1, 2, 2}, {0.25, 1.25, 2.75, 7}));
  images("avg_pool2d, padding not counted", avg_pool2d, 3, {.stride = 2, .padding = 1, .count_include_pad = false},
         reals({1, 2, 2}, {3, 4, 6, 7}));
  images("avg_pool2d, ceil", avg_pool2d, 2, {.ceil_mode = true}, reals({1, 2, 2}, {3, 4.5, 7.5, 9}));
  images("avg_pool2d, ceil and padding", avg_pool2d, 3, overhang, reals({1, 2, 2}, {12.0 / 9, 1.5, 2.5, 2.25}));
  t.add("max_pool2d, ties", [](In x) {
     return max_pool2d(floor(x[0]).detach() + (x[0] - x[0].detach()), 3, {2, 1});
   }).large({noise({2, 17, 9, 7})});

  const auto sequences = [&](const char* name, const std::vector<double>& result, Tensor (*op)(const Tensor&)) {
    t.add(name, [op](In x) { return op(x[0]); })
        .gives({reals({1, 5}, {1, 5, 3, 2, 4})}, reals({1, std::ssize(result)}, result))
        .on({noise({2, 2, 7})})
        .on({noise({1, 2, 6})})
        .large({noise({2, 17, 97})});
  };
  using X = const Tensor&;
  sequences("max_pool1d", {5, 3}, [](X x) { return max_pool1d(x, 2); });
  sequences("max_pool1d, options", {5, 5, 2}, [](X x) { return max_pool1d(x, 2, {2, 1, 2, true}); });
  sequences("avg_pool1d", {3, 2.5}, [](X x) { return avg_pool1d(x, 2); });
  sequences("avg_pool1d, options", {3, 3}, [](X x) { return avg_pool1d(x, 3, {3, 1, 1, false, false}); });
  sequences("adaptive_max_pool1d", {5, 5, 4}, [](X x) { return adaptive_max_pool1d(x, 3); });
  sequences("adaptive_avg_pool1d", {3, 10.0 / 3, 3}, [](X x) { return adaptive_avg_pool1d(x, 3); });

  const auto adaptive = [&](const char* name, Tensor (*op)(X, Size2), Size2 size, const std::vector<double>& result) {
    t.add(name + to_string(Shape{size.height, size.width}), [=](In x) { return op(x[0], size); })
        .gives({counted({1, 3, 3})}, reals({1, size.height, size.width}, result))
        .on({noise({2, 1, 5, 3})})
        .large({noise({2, 17, 8, 12})});
  };
  adaptive("adaptive_max_pool2d", adaptive_max_pool2d, 1, {9});
  adaptive("adaptive_max_pool2d", adaptive_max_pool2d, 2, {5, 6, 8, 9});
  adaptive("adaptive_avg_pool2d", adaptive_avg_pool2d, 1, {5});
  adaptive("adaptive_avg_pool2d", adaptive_avg_pool2d, {2, 4}, {2.5, 3, 4, 4.5, 5.5, 6, 7, 7.5});
}

void add_norms(OpTable& t) {
  OpCase& layer = t.add("layer_norm", [](In x) { return layer_norm(x[0], x[1].shape(), x[1], optional(x, 2), 3); })
                      .gives({reals({1, 3}), reals({2, 4}), reals({10, 20})}, reals({9, 22}))
                      .on({noise({3, 4}), noise(4), noise(4)})
                      .on({noise({2, 2, 3}), noise({2, 3})});
  for (const int64_t width : {1, 7, 16, 97, 513})
    layer.large({noise({width == 513 ? 130 : 17, width}), noise(width), noise(width)});
  t.add("layer_norm, no weights", [](In x) { return layer_norm(x[0], x[0].size(-1)); })
      .gives({counted(4)}, reals({-1.3416354, -0.4472118, 0.4472118, 1.3416354}))
      .on({noise({3, 5})})
      .large({noise({2, 7, 130})});
  layer.large({noise({1100, 7}), noise(7), noise(7)});

  t.add("batch_norm, training", [](In x) { return batch_norm(x[0], {}, {}, x[1], x[2], true, 0.1, 3); })
      .gives({reals({2, 1}, {1, 3}), reals({2}), reals({10})}, reals({2, 1}, {9, 11}))
      .on({noise({4, 3}), noise(3), noise(3)})
      .on({noise({2, 3, 2, 2}), noise(3), noise(3)})
      .large({noise({7, 17, 25, 23}), noise(17), noise(17)})
      .large({noise({130, 97}), noise(97), noise(97)})
      .needs_elements();
  t.add("batch_norm, evaluation", [](In x) { return batch_norm(x[0], x[1], x[2], x[3], x[4], false, 0.1, 1); })
      .gives({reals({2, 1}, {1, 5}), reals({1}), reals({3}), reals({3}), reals({10})}, reals({2, 1}, {10, 16}))
      .on({noise({2, 3, 4}), noise(3), positive(3), noise(3), noise(3)})
      .large({noise({2, 17, 7, 9}), noise(17), positive(17), noise(17), noise(17)});
  const auto statistics = [](In x) {
    const Tensor mean = x[1].clone();
    const Tensor variance = x[2].clone();
    batch_norm(x[0], mean, variance, {}, {}, true, 0.25);
    return cat({mean, variance});
  };
  t.add("batch_norm, running statistics", statistics)
      .gives({reals({2, 1}, {1, 3}), reals({6}), reals({10})}, reals({5, 8}))
      .on({noise({2, 3, 4}), noise(3), positive(3)})
      .needs_elements()
      .derivatives(0);
  t.add("normalize", [](In x) { return normalize(x[0]); })
      .gives({reals({2, 2}, {3, -4, 0, 0})}, reals({2, 2}, {0.6, -0.8, 0, 0}))
      .on({noise({3, 4})});
}

// The results for three rows whose losses and weights are given.
Data reduce(Reduction reduction, const std::vector<double>& losses, double total_weight) {
  if (reduction == Reduction::none) return reals(losses);
  return number((losses[0] + losses[1] + losses[2]) / (reduction == Reduction::sum ? 1 : total_weight));
}

void add_class_losses(OpTable& t, Reduction reduction, const std::string& suffix) {
  // The probabilities are (1/4, 3/4), (1/2, 1/2) and (3/4, 1/4).
  const Data logits = reals({3, 2}, {0, kLn3, 7, 7, kLn3, 0});
  const double likely = std::log(4.0 / 3);
  const double unlikely = 2 * kLn2;
  const auto loss = [&](const std::string& name, bool from_logits, ClassLossOptions options) -> OpCase& {
    options.reduction = reduction;
    return t.add(name + suffix, [=](In x) {
      ClassLossOptions given = options;
      given.weight = optional(x, 2);
      return (from_logits ? cross_entropy : nll_loss)(x[0], x[1], given);
    });
  };
  OpCase& plain =
      loss("cross_entropy", true, {})
          .gives({logits, ints({1, 0, 1})}, reduce(reduction, {likely, kLn2, unlikely}, 3))
          .gives({logits, ints({1, -100, 1})}, reduce(reduction, {likely, 0, unlikely}, 2))
          .gives({logits, ints({1, 0, 1}), reals({2, 3})}, reduce(reduction, {3 * likely, 2 * kLn2, 3 * unlikely}, 8))
          .gives({reals({-kInf, 1000, 1000}), ints({}, {1})}, number(kLn2))
          .on({noise({3, 4}), indices(3, 4)})
          .on({noise(4), indices({}, 4)})
          .on({noise({2, 3, 2, 2}), indices({2, 2, 2}, 3)})
          .on({noise({3, 4}), indices(3, 4), positive(4)});
  for (const int64_t classes : {1, 10, 97, 513}) {
    const int64_t rows = classes == 513 ? 130 : 17;
    plain.large({noise({rows, classes}, -8, 8), indices(rows, classes)});
  }
  const double even = (likely + unlikely) / 2;
  loss("cross_entropy, smoothed and ignoring", true, {.ignore_index = 0, .label_smoothing = 0.5})
      .gives({logits, ints({1, 0, 1})}, reduce(reduction, {(likely + even) / 2, 0, (unlikely + even) / 2}, 2))
      .gives({logits, ints({1, 0, 0}), reals({2, 4})}, reduce(reduction, {3 * likely + unlikely / 2, 0, 0}, 4))
      .on({noise({4, 3}), ints({0, 2, 1, 0})})
      .on({noise({4, 3}), ints({0, 2, 1, 0}), positive(3)})
      .large({noise({513, 17}), indices(513, 17)});
  const Data soft = reals({3, 2}, {0.5, 0.5, 1, 0, 0, 1});
  loss("cross_entropy, soft", true, {})
      .gives({logits, soft}, reduce(reduction, {even, kLn2, unlikely}, 3))
      .gives({logits, soft, reals({2, 4})}, reduce(reduction, {unlikely + 2 * likely, 2 * kLn2, 4 * unlikely}, 3))
      .on({noise({3, 4}), positive({3, 4})})
      .on({noise({2, 3, 2}), positive({2, 3, 2}), positive(3)});
  loss("cross_entropy, soft and smoothed", true, {.label_smoothing = 0.5})
      .gives({logits, soft}, reduce(reduction, {even, kLn2, (unlikely + even) / 2}, 3))
      .on({noise({3, 4}), positive({3, 4})});
  loss("nll_loss", false, {.ignore_index = 2})
      .gives({counted({3, 2}), ints({1, 2, 0})}, reduce(reduction, {-2, 0, -5}, 2))
      .gives({counted({3, 2}), ints({1, 2, 0}), reals({2, 3})}, reduce(reduction, {-6, 0, -10}, 5))
      .on({noise({3, 4}, -3, 0), ints({3, 2, 0})})
      .on({noise({2, 4, 3}, -3, 0), indices({2, 3}, 4), positive(4)})
      .large({noise({130, 513}, -3, 0), indices(130, 513)});
}

void add_pair_losses(OpTable& t, Reduction reduction, const std::string& suffix) {
  const Sample pair{reals({1, 2, 3}), reals({2, 2, 0})};
  t.add("mse_loss" + suffix, [=](In x) { return mse_loss(x[0], x[1], {reduction}); })
      .gives(pair, reduce(reduction, {1, 0, 9}, 3))
      .on({noise({3, 4}), noise({3, 4})})
      .large({noise({17, 97}), noise({17, 97})});
  t.add("l1_loss" + suffix, [=](In x) { return l1_loss(x[0], x[1], {reduction}); })
      .gives(pair, reduce(reduction, {1, 0, 3}, 3))
      .on({noise({3, 4}), noise({3, 4})});
  const auto binary = [=](In x) {
    return binary_cross_entropy_with_logits(x[0], x[1], {optional(x, 2), reduction, optional(x, 3)});
  };
  t.add("binary_cross_entropy_with_logits" + suffix, binary)
      .gives({reals({0, kLn3, -200}), reals({0.5, 0, 1})}, reduce(reduction, {kLn2, 2 * kLn2, 200}, 3))
      .gives({reals({0, kLn3, kInf}), reals({0.5, 0, 1}), reals({2, 3, 1}), number(5)},
             reduce(reduction, {6 * kLn2, 6 * kLn2, 0}, 3))
      .on({noise({3, 4}), noise({3, 4}, 0, 1)})
      .on({noise({3, 4}), noise({3, 4}, 0, 1), positive({3, 1}), positive(4)});
  const Data log_q = reals({-2 * kLn2, -3 * kLn2, -kInf});
  const Data divergence = reduce(reduction, {kLn2 / 2, kLn2, 0}, 3);
  t.add("kl_div" + suffix, [=](In x) { return kl_div(x[0], x[1], {reduction}); })
      .gives({log_q, reals({0.5, 0.5, 0})}, divergence)
      .on({noise({3, 4}, -3, -1), positive({3, 4})});
  t.add("kl_div, log target" + suffix,
        [=](In x) {
          return kl_div(x[0], x[1], {reduction, true});
        })
      .gives({log_q, reals({-kLn2, -kLn2, -kInf})}, divergence)
      .on({noise({3, 4}, -3, -1), noise({3, 4}, -1, 0)});
}

}  // namespace

void add_network_cases(OpTable& table) {
  add_convolutions(table);
  add_pools(table);
  add_norms(table);
  for (const auto& [reduction, suffix] :
       {std::pair{Reduction::none, ", each"}, {Reduction::mean, ", mean"}, {Reduction::sum, ", sum"}}) {
    add_class_losses(table, reduction, suffix);
    add_pair_losses(table, reduction, suffix);
  }
  table.add("kl_div, batchmean", [](In x) { return kl_div(x[0], x[1], {Reduction::batchmean}); })
      .gives({reals({2, 2}, {-1, -2, -3, -4}), reals({2, 2}, {1, 0, 0, 1})}, number(2.5))
      .on({noise({3, 4}, -3, -1), positive({3, 4})});
}

}  // namespace heddle::test
