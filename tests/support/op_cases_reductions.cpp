// Op cases: reductions, running sums, sorting, softmax and matrix products.
#include <heddle/heddle.h>

#include <cmath>

#include "support/op_cases.h"

namespace heddle::test {
namespace {

using X = const Tensor&;
using D = const Dims&;

// Few distinct values, so that most are ties.
Data ties(const Shape& shape) { return indices(shape, 5); }

struct Fold {
  const char* name;
  Tensor (*op)(X x, D dims, bool keepdim);
  std::vector<double> rows;  // the result for [[3, -4, 0], [1, 2, 2]] along dimension 1
  double of_nothing;         // unless it chooses
  double low = -1;           // so that the terms of a long sum do not cancel
  double high = 2;
  bool integers = false;
  bool chooses = false;
  DType dtype = DType::f32;
};

// One case for each set of three dimensions.
void add_fold(OpTable& t, const Fold& fold) {
  const auto values = [&](const Shape& shape) {
    return fold.dtype == DType::boolean ? mask(shape) : noise(shape, fold.low, fold.high);
  };
  for (const Dims& dims : {Dims{}, Dims{0}, Dims{1}, Dims{-1}, Dims{0, 1}, Dims{2, 0}, Dims{1, 2}}) {
    const bool keepdim = dims.size() == 2 || dims == Dims{1};
    OpCase& c = t.add(fold.name + (" over " + to_string(dims)),
                      [op = fold.op, dims, keepdim](In x) { return op(x[0], dims, keepdim); });
    c.on({values({3, 4, 3})}).large({values({7, 17, 9})});
    c.integers = fold.integers;
    c.refuses_empty = fold.chooses && (dims.empty() || dims.contains(0));
    if (dims == Dims{1}) c.gives({reals({2, 3}, {3, -4, 0, 1, 2, 2})}, {{2, 1}, fold.rows, fold.dtype});
    if (dims == Dims{0} && !fold.chooses) c.gives({counted({0, 1})}, {1, {fold.of_nothing}, fold.dtype});
    if (fold.name == std::string("sum") || fold.name == std::string("amax")) {
      c.large({values({7, 97, 130})}).large({values({513, 1, 3})}).large({values({2, 17, 7, 9})});
      if (dims.size() < 2) c.large({values({2, 2, 17001})});
    }
    // Each factor of a product adds half an ulp, at random.
    if (fold.name == std::string("prod")) c.within(std::sqrt(7 * 17 * 9));
  }
}

void add_folds(OpTable& t) {
  const std::vector<Fold> folds{
      {.name = "sum", .op = sum, .rows = {-1, 5}, .of_nothing = 0, .integers = true},
      {"mean", mean, {-1.0 / 3, 5.0 / 3}, kNan},
      {"prod", [](X x, D d, bool k) { return x.prod(d, k); }, {0, 4}, 1, 0.9, 1.1, true},
      {"amax", [](X x, D d, bool k) { return x.amax(d, k); }, {3, 2}, 0, -2, 2, true, true},
      {"amin", [](X x, D d, bool k) { return x.amin(d, k); }, {-4, 1}, 0, -2, 2, true, true},
      {.name = "any", .op = [](X x, D d, bool k) { return x.any(d, k); }, .rows = {1, 1}, .dtype = DType::boolean},
      {"all", [](X x, D d, bool k) { return x.all(d, k); }, {0, 1}, 1, 0, 0, false, false, DType::boolean},
      {"var", [](X x, D d, bool k) { return x.var(d, true, k); }, {37.0 / 3, 1.0 / 3}, kNan},
      {"std", [](X x, D d, bool k) { return x.std(d, false, k); }, {std::sqrt(74.0 / 9), std::sqrt(2.0 / 9)}, kNan},
      {"norm", [](X x, D d, bool k) { return x.norm(2, d, k); }, {5, 3}, 0},
      {"logsumexp", logsumexp, {3.0494556, 2.8619948}, -kInf},
  };
  for (const Fold& fold : folds) add_fold(t, fold);

  for (const auto& [order, result] : {std::pair{1.0, 12.0}, {3, 6}, {kInf, 5}}) {
    t.add("norm of order " + std::to_string(order), [p = order](In x) { return x[0].norm(p, -1); })
        .gives({reals({3, 4, -5})}, number(result))
        .on({noise({3, 4})});
  }
  t.add("prod with zeros", [](In x) { return x[0].prod(1); })
      .gives({ints({1, 2}, {1 << 20, 1 << 20})}, ints({0x1p40}))
      .on({reals({3, 3}, {0, 2, 3, 0, 0, 4, 0, 0, 0})});
  t.add("sum of bools", [](In x) { return x[0].sum(); })
      .gives({bools({1, 0, 1})}, ints({}, {2}))
      .on({mask({3, 4})})
      .large({mask({130, 513})});
  t.add("logsumexp of extremes", [](In x) { return logsumexp(x[0], 1); })
      .gives({reals({4, 2}, {1000, 1000, -kInf, -kInf, kInf, 0, -kInf, 3})}, reals({1000.693147, -kInf, kInf, 3}))
      .on({noise({3, 4}, 100, 102)});
  t.add("sum_to",
        [](In x) {
          return sum_to(x[0], {2, 1});
        })
      .gives({counted({2, 2, 2})}, reals({2, 1}, {14, 22}))
      .on({noise({3, 2, 4})});
}

void add_extremes(OpTable& t) {
  const Data rows = reals({3, 3}, {1, 5, 5, 2, kNan, kNan, -kInf, -kInf, -kInf});
  const auto along = [&](const char* name, const Data& result, Tensor (*op)(X, int64_t)) {
    for (const int64_t dim : {0, 1, -1}) {
      OpCase& c = t.add(name + (" along " + std::to_string(dim)), [op, dim](In x) { return op(x[0], dim); });
      c.on({noise({3, 2, 4})}).large({noise({7, 17, 97})}).large({ties({17, 7, 130})}).with_integers();
      if (dim == 0) c.needs_elements();
      if (dim == 1) c.gives({rows}, result);
    }
  };
  along("argmax", ints({1, 1, 0}), [](X x, int64_t dim) { return argmax(x, dim); });
  along("argmin", ints({3, 1}, {0, 1, 0}), [](X x, int64_t dim) { return argmin(x, dim, true); });
  along("max", reals({5, kNan, -kInf}), [](X x, int64_t dim) { return x.max(dim).values; });
  along("min", reals({3, 1}, {1, kNan, -kInf}), [](X x, int64_t dim) { return x.min(dim, true).values; });
  along("indices of max", ints({1, 1, 0}), [](X x, int64_t dim) { return x.max(dim).indices; });

  const auto overall = [&](const char* name, const Data& result, Tensor (*op)(X)) -> OpCase& {
    return t.add(name, [op](In x) { return op(x[0]); })
        .gives({reals({2, 2}, {2, 7, -1, 7})}, result)
        .on({noise({3, 4})})
        .on({noise({})})
        .large({noise({130, 513})})
        .large({ties({130, 513})})
        .needs_elements();
  };
  overall("argmax", ints({}, {1}), [](X x) { return x.argmax(); });
  overall("argmin", ints({}, {2}), [](X x) { return x.argmin(); });
  overall("max", number(7), [](X x) { return x.max(); }).gives({rows}, number(kNan));
  overall("min", number(-1), [](X x) { return x.min(); }).gives({rows}, number(kNan));
}

void add_orders(OpTable& t) {
  const auto along = [&](const char* name, const Data& result, Tensor (*op)(X, int64_t)) {
    for (const int64_t dim : {1, -1}) {
      t.add(name + (" along " + std::to_string(dim)), [op, dim](In x) { return op(x[0], dim); })
          .gives({reals({1, 4}, {2, kNan, -1, 2})}, result)
          .on({noise({2, 3, 4})})
          .large({noise({3, 17, 130})})
          .large({ties({2, 97, 17})})
          .with_integers();
    }
  };
  along("sort", reals({1, 4}, {-1, 2, 2, kNan}), [](X x, int64_t dim) { return sort(x, dim).values; });
  along("argsort", ints({1, 4}, {2, 0, 3, 1}), [](X x, int64_t dim) { return argsort(x, dim); });
  along("argsort, descending", ints({1, 4}, {1, 0, 3, 2}), [](X x, int64_t dim) { return argsort(x, dim, true); });
  along("topk", reals({1, 2}, {kNan, 2}), [](X x, int64_t dim) { return topk(x, 2, dim).values; });
  along("topk, smallest", ints({1, 2}, {2, 0}), [](X x, int64_t dim) { return topk(x, 2, dim, false).indices; });

  for (const int64_t dim : {0, 1, -1}) {
    t.add("cumsum along " + std::to_string(dim), [dim](In x) { return cumsum(x[0], dim); })
        .gives({counted({2, 2})}, reals({2, 2}, {1, dim == 0 ? 2.0 : 3.0, dim == 0 ? 4.0 : 3.0, dim == 0 ? 6.0 : 7.0}))
        .on({noise({3, 2, 4})})
        .large({noise({7, 97, 130})})
        .with_integers();
  }
}

void add_softmax(OpTable& t) {
  const double ln2 = std::log(2);
  const Data rows = reals({3, 2}, {0, std::log(3), 1000, 1000, -kInf, 5});
  for (const bool take_log : {false, true}) {
    const Data result = take_log ? reals({3, 2}, {-2 * ln2, std::log(0.75), -ln2, -ln2, -kInf, 0})
                                 : reals({3, 2}, {0.25, 0.75, 0.5, 0.5, 0, 1});
    for (const int64_t dim : {0, 1, -1}) {
      OpCase& c = t.add((take_log ? "log_softmax along " : "softmax along ") + std::to_string(dim),
                        [=](In x) { return take_log ? log_softmax(x[0], dim) : softmax(x[0], dim); });
      c.on({noise({3, 2, 4})}).large({noise({7, 17, 9})});
      if (dim == 0) {
        c.gives({reals({2, 8}, {kNan, 0, -kInf, kInf, -kInf, 1000, 0, 0, 0, kNan, -kInf, 0, 5, 1000, -kInf, kInf})},
                take_log ? reals({2, 8}, {kNan, kNan, kNan, kNan, -kInf, -ln2, 0, kNan, kNan, kNan, kNan, kNan, 0, -ln2,
                                          -kInf, kNan})
                         : reals({2, 8},
                                 {kNan, kNan, kNan, kNan, 0, 0.5, 1, kNan, kNan, kNan, kNan, kNan, 1, 0.5, 0, kNan}));
      }
      if (dim != -1) continue;
      c.gives({rows}, result).gives({number(3)}, number(take_log ? 0 : 1));
      c.gives({reals({3, 2}, {kNan, 1, -kInf, -kInf, kInf, 0})}, reals({3, 2}, std::vector(6, kNan)));
      for (const int64_t width : {1, 7, 16, 97, 513}) c.large({noise({width == 513 ? 130 : 3, width}, -8, 8)});
      c.large({noise(10007)});
    }
  }
}

void add_products(OpTable& t) {
  OpCase& product = t.add("matmul", [](In x) { return matmul(x[0], x[1]); })
                        .gives({counted({2, 3}), counted({3, 2})}, reals({2, 2}, {22, 28, 49, 64}))
                        .gives({counted(3), counted(3)}, number(14))
                        .gives({counted({2, 3}), counted(3)}, reals({14, 32}))
                        .gives({counted(3), counted({3, 2})}, reals({22, 28}))
                        .gives({counted({2, 1, 2}), counted({2, 2, 1})}, reals({2, 1, 1}, {5, 25}))
                        .gives({counted({2, 0}), counted({0, 2})}, reals({2, 2}, {0, 0, 0, 0}))
                        .gives({reals({1, 2}, {0, 1}), reals({2, 1}, {kInf, 1})}, reals({1, 1}, {kNan}))
                        .on({noise({3, 4}), noise({4, 2})})
                        .on({noise({2, 3, 4}), noise({4, 2})})
                        .on({noise({3, 2}), noise({2, 2, 3})})
                        .on({noise({2, 1, 2, 3}), noise({3, 3, 2})})
                        .on({positive(4), positive(4)})
                        .on({noise(3), noise({2, 3, 2})})
                        .on({noise({2, 0}), noise({0, 3})})
                        .large({noise({3, 17, 97}), noise({3, 97, 7})})
                        .large({noise({5, 1, 7, 17}), noise({13, 17, 9})})
                        .large({noise({97, 130}), noise(130)})
                        .with_integers();
  // Each size takes each place, because the gradients are the other two arrangements.
  const std::vector<Shape> sizes{{1, 1, 1},      {1, 513, 97}, {97, 513, 1}, {130, 1, 513}, {7, 17, 97},
                                 {6, 256, 16},   {17, 513, 7}, {513, 7, 17}, {12, 32, 64},  {7, 130, 513},
                                 {97, 257, 130}, {801, 9, 33}, {1, 97, 20},  {1, 19, 130},  {1, 43, 777}};
  for (const Shape& s : sizes) product.large({noise({s[0], s[1]}), noise({s[1], s[2]})});

  t.add("linear", [](In x) { return linear(x[0], x[1], x[2]); })
      .gives({counted({1, 3}), counted({2, 3}), reals({10, 20})}, reals({1, 2}, {24, 52}))
      .gives({counted({1, 0}), counted({2, 0}), reals({10, 20})}, reals({1, 2}, {10, 20}))
      .on({noise({3, 4}), noise({2, 4}), noise(2)})
      .on({noise({2, 3, 4}), noise({2, 4}), noise(2)})
      .on({noise(4), noise({3, 4}), noise(3)})
      .large({noise({1, 20}), noise({128, 20}), noise(128)})
      .large({noise({17, 513}), noise({97, 513}), noise(97)})
      .large({noise({130, 7}), noise({513, 7}), noise(513)})
      .with_integers();
  t.add("linear, no bias", [](In x) { return linear(x[0], x[1]); })
      .gives({counted(3), counted({2, 3})}, reals({14, 32}))
      .on({noise({3, 4}), noise({2, 4})});
  // A plan fuses all of this into the product.
  t.add("linear, activation and residual", [](In x) { return tanh(linear(x[0], x[1], x[2]) / 32) + x[3]; })
      .on({noise({3, 4}), noise({2, 4}), noise(2), noise({3, 2})})
      .large({noise({17, 300}), noise({97, 300}), noise(97), noise({17, 97})})
      .large({noise({130, 7}), noise({513, 7}), noise(513), noise({130, 1})});
}

}  // namespace

void add_reduction_cases(OpTable& table) {
  add_folds(table);
  add_extremes(table);
  add_orders(table);
  add_softmax(table);
  add_products(table);
}

}  // namespace heddle::test
