// Op cases: elementwise maths, activations, comparisons, conversions, and functions that a user defines.
#include <heddle/heddle.h>

#include <numbers>

#include "support/op_cases.h"

namespace heddle::test {
namespace {

using std::numbers::e, std::numbers::ln2, std::numbers::pi, std::numbers::sqrt2;
using Values = std::vector<double>;
constexpr double kLn3 = 1.0986122886681098;

// Tolerances on special values. One correctly rounded instruction is exact, and a vector library promises 4 ulps.
constexpr Tolerance kExact = kSameBits;
constexpr Tolerance kEitherZero{.ulps = 0};
constexpr Tolerance kFunction{.ulps = 4, .per_element = true, .signed_zeros = true};
constexpr Tolerance kComposed{.ulps = 8, .per_element = true};
constexpr Tolerance kCancels{.ulps = 8, .least_scale = 1, .per_element = true};

OpCase& unary(OpTable& table, const char* name, Tensor (*op)(const Tensor&), const Values& x, const Values& y,
              double low = -2, double high = 2) {
  return table.add(name, [op](In in) { return op(in[0]); })
      .gives({reals(x)}, reals(y))
      .on({noise({3, 4}, low, high)})
      .on({noise({}, low, high)})
      .large({noise({17, 97}, low, high)});
}

// The second operand keeps away from 0, so that it can divide.
OpCase& binary(OpTable& table, const char* name, Tensor (*op)(TensorOrScalar, TensorOrScalar), const Data& result,
               double low = -2) {
  return table.add(name, [op](In x) { return op(x[0], x[1]); })
      .gives({reals({7, -7, 2, 0.5}), reals({2, 2, 2, -2})}, result)
      .on({noise({3, 4}, low), positive({3, 4})})
      .on({noise({2, 1, 3}, low), positive({4, 1})})
      .on({noise({}, low), positive({3})})
      .large({noise({17, 97}, low), positive({97})})
      .with_integers();
}

void add_functions(OpTable& t) {
  unary(t, "neg", operator-, {1, -2}, {-1, 2}).with_integers().with_specials(kExact);
  unary(t, "abs", abs, {-3, 0, 2}, {3, 0, 2}).with_integers().with_specials(kExact);
  unary(t, "sign", sign, {-3, 0, 2, kNan}, {-1, 0, 1, 0}).with_integers().with_specials(kExact);
  unary(t, "floor", floor, {-1.5, 2, 2.7}, {-2, 2, 2}).with_integers().with_specials(kExact);
  unary(t, "ceil", ceil, {-1.5, 2, 2.2}, {-1, 2, 3}).with_integers().with_specials(kExact);
  unary(t, "round", round, {-1.5, 0.5, 2.5, 2.6}, {-2, 0, 2, 3}).with_integers().with_specials(kExact);
  unary(t, "square", square, {-3, 0.5}, {9, 0.25}).with_integers().with_specials(kExact);
  unary(t, "sqrt", sqrt, {9, 2, -1}, {3, sqrt2, kNan}, 0.25).with_integers().with_specials(kExact);
  unary(t, "rsqrt", rsqrt, {4, 0}, {0.5, kInf}, 0.25).with_integers().with_specials(kFunction);
  unary(t, "reciprocal", reciprocal, {4, -0.0}, {0.25, -kInf}, 0.25).with_integers().with_specials(kExact);
  unary(t, "exp", exp, {0, 1, -ln2, -kInf}, {1, e, 0.5, 0}).large({noise({130, 513})}).with_specials(kFunction);
  unary(t, "expm1", expm1, {1e-10, -2e-10}, {1e-10, -2e-10}).with_specials(kFunction);
  unary(t, "log", log, {1, 2, 0, -1}, {0, ln2, -kInf, kNan}, 0.25).with_integers().with_specials(kFunction);
  unary(t, "log1p", log1p, {1e-10, -1}, {1e-10, -kInf}, -0.5).with_specials(kFunction);
  unary(t, "log2", log2, {8, 0.5}, {3, -1}, 0.25).with_specials(kComposed);
  unary(t, "log10", log10, {1000, 0.1}, {3, -1}, 0.25).with_specials(kComposed);
  unary(t, "sin", sin, {0, pi / 6, -pi / 2}, {0, 0.5, -1}, -9, 9).with_specials(kFunction);
  unary(t, "cos", cos, {0, pi / 3, pi}, {1, 0.5, -1}, -9, 9).with_specials(kFunction);
  unary(t, "tan", tan, {0, -pi / 4}, {0, -1}, -1, 1).with_specials(kComposed);
  unary(t, "tanh", tanh, {0, ln2, -100}, {0, 0.6, -1}, -4, 4).with_specials(kFunction);
  unary(t, "erf", erf, {0, 1, -9}, {0, 0.84270079, -1}, -4, 4).with_specials(kFunction);
}

void add_activations(OpTable& t) {
  unary(t, "relu", relu, {-1, 0, 2, kNan}, {0, 0, 2, kNan}).with_integers().with_specials(kEitherZero);
  unary(t, "sigmoid", sigmoid, {0, kLn3, -200}, {0.5, 0.75, 0}, -6, 6).with_specials(kFunction);
  unary(t, "logsigmoid", logsigmoid, {0, -kLn3, 200}, {-ln2, -2 * ln2, 0}).with_specials(kComposed);
  unary(t, "softplus", softplus, {0, kLn3, -200}, {ln2, 2 * ln2, 0})
      .gives({number(200)}, number(200))
      .with_specials(kComposed);
  unary(t, "silu", silu, {0, kLn3}, {0, 0.75 * kLn3}).with_specials(kCancels);

  const auto leaky = [](const Tensor& x) { return leaky_relu(x); };
  const auto leakier = [](const Tensor& x) { return leaky_relu(x, 0.25); };
  const auto plain_elu = [](const Tensor& x) { return elu(x); };
  const auto deep_elu = [](const Tensor& x) { return elu(x, 2); };
  const auto exact_gelu = [](const Tensor& x) { return gelu(x); };
  const auto tanh_gelu = [](const Tensor& x) { return gelu(x, Gelu::tanh); };
  unary(t, "leaky_relu", leaky, {-100, 2}, {-1, 2}).with_specials(kComposed);
  unary(t, "leaky_relu, slope", leakier, {-4, 2}, {-1, 2});
  unary(t, "elu", plain_elu, {-ln2, 2}, {-0.5, 2}).with_specials(kComposed);
  unary(t, "elu, alpha", deep_elu, {-ln2, 2}, {-1, 2});
  unary(t, "gelu", exact_gelu, {0, 1, -1}, {0, 0.84134475, -0.15865525}).with_specials(kCancels);
  unary(t, "gelu, tanh", tanh_gelu, {0, 1, -1}, {0, 0.84119199, -0.15880801}).with_specials(kCancels);

  t.add("dropout", [](In x) { return dropout(x[0], 0.25); }).on({noise({3, 4})}).large({noise({130, 513})});
  const auto drop_all = [](const Tensor& x) { return dropout(x, 1); };
  const auto not_training = [](const Tensor& x) { return dropout(x, 0.5, false); };
  unary(t, "dropout, all", drop_all, {1, kInf}, {0, 0});
  unary(t, "dropout, not training", not_training, {1, 2}, {1, 2});
}

void add_arithmetic(OpTable& t) {
  binary(t, "add", operator+, reals({9, -5, 4, -1.5}))
      .large({noise({130, 513}), noise({130, 1})})
      .large({noise({7, 1, 97}), noise({1, 130, 1})})
      .large({noise({2, 17, 7, 9}), noise({17, 1, 1})})
      .large({noise({2, 3, 2, 3, 2, 3, 2, 3}), noise({3, 1, 3, 1, 3, 1, 3})})
      .with_specials(kExact);
  binary(t, "sub", operator-, reals({5, -9, 0, 2.5})).with_specials(kExact);
  OpCase& mul = binary(t, "mul", operator*, reals({14, -14, 4, -1})).with_specials(kExact);
  for (const int64_t size : {1, 7, 8, 15, 16, 17, 511, 512, 513, 1025, 65537}) mul.large({noise(size), noise(size)});
  binary(t, "div", operator/, reals({3.5, -3.5, 1, -0.25}))
      .gives({ints({7, 1}), ints({2, 0})}, reals({3.5, kInf}))
      .with_specials(kExact);
  binary(t, "remainder", operator%, reals({1, 1, 0, -1.5}))
      .gives({ints({7, -7, 7, -7}), ints({3, 3, -3, -1})}, ints({1, 2, -2, 0}))
      .with_specials(kEitherZero);
  binary(t, "floor_divide", floor_divide, reals({3, -4, 1, -1}))
      .gives({ints({7, -7, 7, -7}), ints({3, 3, -3, -1})}, ints({2, -3, -3, 7}))
      .with_specials(kComposed);
  binary(t, "pow", pow, reals({49, 49, 4, 4}), 0.25)
      .gives({ints({2, -2, 2, -1, 0}), ints({10, 3, -1, -3, 0})}, ints({1024, -8, 0, -1, 1}))
      .with_specials(kFunction);
  binary(t, "minimum", minimum, reals({2, -7, 2, -2}))
      .gives({reals({kNan, 1}), reals({1, kNan})}, reals({kNan, kNan}))
      .with_specials(kEitherZero);
  binary(t, "maximum", maximum, reals({7, 2, 2, 0.5}))
      .gives({reals({kNan, 1}), reals({1, kNan})}, reals({kNan, kNan}))
      .with_specials(kEitherZero);

  const auto with_numbers = [](const Tensor& x) { return (1 - x) * 3 / 2 + 8 / x; };
  const auto compound = [](const Tensor& x) {
    Tensor y = x * 1;
    return (((y += 2) *= x) -= 1) /= 2;
  };
  const auto of_two = [](const Tensor& x) { return pow(2, x); };
  unary(t, "host numbers", with_numbers, {1, 4}, {8, -2.5}, 0.25).with_integers();
  unary(t, "compound assignment", compound, {1, 3}, {1, 7}).with_integers();
  unary(t, "pow of a number", of_two, {3, -1}, {8, 0.5});
  for (const auto& [exponent, of_four] : {std::pair{2.0, 16.0}, {3, 64}, {0.5, 2}, {-1.5, 0.125}, {0, 1}}) {
    t.add("pow " + std::to_string(exponent), [p = exponent](In x) { return pow(x[0], p); })
        .gives({number(4)}, number(of_four))
        .on({positive({3, 4})})
        .with_specials(kComposed);
  }
  t.add("lerp", [](In x) { return lerp(x[0], x[1], x[2]); })
      .gives({reals({1, 2}), reals({5, 0}), number(0.25)}, reals({2, 1.5}))
      .gives({number(1e8), number(1), number(1)}, number(1))
      .on({noise({3, 4}), noise({4}), noise({3, 1})});
}

void add_logic(OpTable& t) {
  binary(t, "eq", operator==, bools({0, 0, 1, 0})).with_specials(kExact);
  binary(t, "ne", operator!=, bools({1, 1, 0, 1})).with_specials(kExact);
  binary(t, "lt", operator<, bools({0, 1, 0, 0})).with_specials(kExact);
  binary(t, "le", operator<=, bools({0, 1, 1, 0})).with_specials(kExact);
  binary(t, "gt", operator>, bools({1, 0, 0, 1})).with_specials(kExact);
  binary(t, "ge", operator>=, bools({1, 0, 1, 1})).with_specials(kExact);

  const auto classify = [&](const char* name, Tensor (*op)(const Tensor&), const Values& result) {
    t.add(name, [op](In x) { return op(x[0]); })
        .gives({reals({1, kNan, kInf, -kInf})}, bools(result))
        .on({noise({3, 4})})
        .with_integers()
        .with_specials(kExact);
  };
  classify("isnan", isnan, {0, 1, 0, 0});
  classify("isinf", isinf, {0, 0, 1, 1});
  classify("isfinite", isfinite, {1, 0, 0, 0});

  const auto connect = [&](const char* name, Tensor (*op)(const Tensor&, const Tensor&), const Values& result) {
    t.add(name, [op](In x) { return op(x[0], x[1]); })
        .gives({bools({0, 0, 1, 1}), bools({0, 1, 0, 1})}, bools(result))
        .on({mask({3, 4}), mask({4})})
        .large({mask({17, 97}), mask({17, 1})});
  };
  connect("and", operator&, {0, 0, 0, 1});
  connect("or", operator|, {0, 1, 1, 1});
  connect("xor", operator^, {0, 1, 1, 0});
  t.add("not", [](In x) { return ~x[0]; }).gives({bools({0, 1})}, bools({1, 0})).on({mask({3, 4})});

  t.add("equal", [](In x) { return tensor(equal(x[0], x[1]), x[0].device()); })
      .gives({reals({1, 2}), reals({1, 2})}, bools({}, {1}))
      .gives({reals({1, 1}), number(1)}, bools({}, {0}))
      .gives({number(kNan), number(kNan)}, bools({}, {0}))
      .on({noise({3, 4}), noise({3, 4})});
  t.add("allclose", [](In x) { return tensor(allclose(x[0], x[1]), x[0].device()); })
      .gives({reals({1.000001, kInf}), reals({1, kInf})}, bools({}, {1}))
      .gives({number(1.0001), number(1)}, bools({}, {0}))
      .gives({number(1), number(kInf)}, bools({}, {0}))
      .on({noise({3, 4}), noise({4})});
}

void add_selection(OpTable& t) {
  t.add("where", [](In x) { return where(x[0], x[1], x[2]); })
      .gives({bools({1, 0}), reals({1, kNan}), reals({kInf, 4})}, reals({1, 4}))
      .on({mask({3, 4}), noise({3, 1}), noise({4})})
      .large({mask({130, 513}), noise({130, 513}), noise({513})})
      .with_integers();
  t.add("where, numbers", [](In x) { return where(x[0], 1.5, 0); })
      .gives({bools({1, 0})}, reals({1.5, 0}))
      .on({mask({3, 4})});
  t.add("masked_fill", [](In x) { return masked_fill(x[0], x[1], 9); })
      .gives({counted({2, 2}), bools({0, 1})}, reals({2, 2}, {1, 9, 3, 9}))
      .on({noise({3, 4}), mask({4})})
      .with_integers();
  t.add("clamp, tensors", [](In x) { return clamp(x[0], x[1], x[2]); })
      .gives({reals({-3, 1, 5, 0}), reals({0, 0, 0, 4}), number(2)}, reals({0, 1, 2, 2}))
      .on({noise({3, 4}), noise({4}, -1, 0), positive({3, 1})});

  const auto both = [](const Tensor& x) { return clamp(x, -1, 1); };
  const auto from_below = [](const Tensor& x) { return clamp_min(x, 1); };
  const auto from_above = [](const Tensor& x) { return clamp_max(x, 1); };
  unary(t, "clamp", both, {-3, 0.5, 3, kNan}, {-1, 0.5, 1, kNan}).with_integers().with_specials(kExact);
  unary(t, "clamp_min", from_below, {0, 3}, {1, 3}).with_integers().with_specials(kExact);
  unary(t, "clamp_max", from_above, {0, 3}, {0, 1}).with_integers().with_specials(kExact);

  t.add("tril", [](In x) { return tril(x[0]); })
      .gives({counted({2, 3})}, reals({2, 3}, {1, 0, 0, 4, 5, 0}))
      .on({noise({2, 3, 4})})
      .large({noise({2, 17, 97})})
      .with_integers();
  t.add("triu", [](In x) { return triu(x[0], 1); })
      .gives({counted({2, 3})}, reals({2, 3}, {0, 2, 3, 0, 0, 6}))
      .on({noise({3, 4})});
}

void add_conversions(OpTable& t) {
  const auto convert = [&](DType dtype, const Values& result) -> OpCase& {
    return t.add("to " + to_string(dtype), [dtype](In x) { return x[0].to(dtype); })
        .gives({reals({0, 0.5, 2.75, 129.5})}, {4, result, dtype})
        .on({noise({3, 4}, 0, 50)})
        .large({noise({17, 97}, 0, 50)})
        .with_integers()
        .derivatives(0);
  };
  convert(DType::boolean, {0, 1, 1, 1}).with_specials(kExact);
  convert(DType::u8, {0, 0, 2, 129});
  convert(DType::i32, {0, 0, 2, 129});
  convert(DType::i64, {0, 0, 2, 129}).with_specials(kExact);
  convert(DType::bf16, {0, 0.5, 2.75, 130}).with_specials(kExact).within(0);
  t.add("from bool", [](In x) { return x[0].to(x[1].dtype()) * x[1]; })
      .gives({bools({0, 1}), reals({3, 4})}, reals({0, 4}))
      .on({mask({3, 4}), noise({3, 4})})
      .with_integers();
  const auto round_trip = [](const Tensor& x) { return x.to(Device::reference()).to(Device::cpu()).to(x.device()); };
  unary(t, "to a device", round_trip, {1, 2}, {1, 2}).with_integers();
}

void add_user_functions(OpTable& t) {
  const auto mish = elementwise("mish", [](Expr x) { return x * tanh(softplus(x)); });
  t.add("user: mish", [mish](In x) { return mish(x[0]); })
      .gives({reals({0, kLn3})}, reals({0, kLn3 * 15 / 17}))
      .on({noise({3, 4})})
      .large({noise({17, 97})});

  const auto mixed = elementwise("mixed", [](Expr a, Expr b, Expr k, Expr scale) {
    return where((k % 2 == 0 && !(a > b)) || k / 3 >= 2, fma(a, b, scale), clamp(a, -b, b) * k);
  });
  t.add("user: floats, integers and a number", [mixed](In x) { return mixed(x[0], x[1], x[2], 0.5); })
      .gives({reals({1, 3, 3}), number(2), ints({2, 3, 7})}, reals({2.5, 6, 6.5}))
      .on({noise({3, 4}), positive({4}), indices({3, 1}, 9)})
      .large({noise({17, 97}), positive({97}), indices({17, 97}, 9)});

  const auto lookups = elementwise("lookups", [](Expr x, Expr i, Expr table) { return x * table[i] + table[i / 2]; });
  t.add("user: lookups", [lookups](In x) { return lookups(x[0], x[1], x[2]); })
      .gives({reals({1, 2}), ints({3, 0}), counted({2, 2})}, reals({6, 3}))
      .on({noise({3, 4}), indices({3, 4}, 10), noise({2, 5})})
      .on({noise({3, 4}), indices({4}, 5), noise({5})})
      .large({noise({130, 513}), indices({130, 513}, 1000), noise({1000})});

  // floor has no gradient of its own, so only the slope can make this one right.
  const auto sloped = elementwise("sloped", [](Expr x) { return with_slope(floor(x * 0x1p60) / 0x1p60, x, 1) * x; });
  t.add("user: with_slope", [sloped](In x) { return sloped(x[0]); })
      .gives({reals({1.5, -0.25})}, reals({2.25, 0.0625}))
      .on({noise({3, 4})});

  const auto guarded = elementwise("guarded", [](Expr x) { return log(checked(x, x > 0, "{} is not positive")); });
  t.add("user: checked", [guarded](In x) { return guarded(x[0]); })
      .gives({number(2)}, number(ln2))
      .on({positive({3, 4})});

  const auto first_only = elementwise("first_only", [](Expr a, Expr /*b*/) { return a; });
  t.add("user: an operand that is not read", [first_only](In x) { return first_only(x[0], x[1]); })
      .gives({number(2), reals({1, 1})}, reals({2, 2}))
      .on({noise({3, 1}), noise({4})});

  const auto swap_sum = elementwise("swap_sum", [](Expr a, Expr b, Expr c) { return std::vector{b, a + c}; });
  const auto update = [swap_sum](In x) {
    const Tensor a = x[0].clone();
    const Tensor b = x[1].clone();
    swap_sum.update(a, b, x[2]);
    return stack({a, b}, -1);
  };
  t.add("user: update", update)
      .gives({reals({1, 2}), reals({3, 4}), number(10)}, reals({2, 2}, {3, 11, 4, 12}))
      .on({noise({3, 4}), noise({3, 4}), noise({4})})
      .large({noise({130, 513}), noise({130, 513}), noise({513})})
      .with_integers()
      .derivatives(0);
}

}  // namespace

void add_elementwise_cases(OpTable& table) {
  add_functions(table);
  add_activations(table);
  add_arithmetic(table);
  add_logic(table);
  add_selection(table);
  add_conversions(table);
  add_user_functions(table);
}

}  // namespace heddle::test
