// Builds Exprs, with PyTorch's type promotion, and lists them as a Program.
#include <heddle/tensor/check.h>
#include <heddle/tensor/expr.h>

#include <cmath>
#include <functional>
#include <unordered_map>

namespace heddle {

struct Expr::Term {
  Instruction instruction;
  std::vector<Expr> operands;
  bool weak;
};

Expr::Expr(const Instruction& instruction, std::vector<Expr> operands) {
  const Op op = instruction.op;
  const bool from_tensor = op == Op::input || op == Op::lookup || op == Op::product || op == Op::uniform;
  const bool host_dtype = widened(instruction.dtype) == instruction.dtype && instruction.dtype != DType::f32;
  const bool weak =
      !from_tensor && host_dtype && std::all_of(operands.begin(), operands.end(), std::mem_fn(&Expr::weak));
  term_ = std::make_shared<Term>(Term{instruction, std::move(operands), weak});
}

Expr::Expr(Scalar literal) : Expr({.op = Op::constant, .dtype = literal.dtype(), .literal = literal}, {}) {}
Expr Expr::input(int slot, DType dtype) { return {{.op = Op::input, .dtype = dtype, .slot = slot}, {}}; }
Expr Expr::scalar(int slot, DType dtype) { return {{.op = Op::scalar, .dtype = dtype, .slot = slot}, {}}; }

DType Expr::dtype() const { return term_->instruction.dtype; }
bool Expr::weak() const { return term_->weak; }

Expr Expr::operator[](const Expr& index) const {
  require(term_->instruction.op == Op::input, "lookup: the table must be a tensor parameter of the function");
  require(is_integer(index.dtype()), "lookup: the index is {}, not an integer", index.dtype());
  return {{.op = Op::lookup, .dtype = dtype(), .slot = term_->instruction.slot}, {index}};
}

Program compile(const std::vector<Expr>& outputs) {
  Program program;
  std::unordered_map<const Expr::Term*, int> listed;
  const auto list = [&](const auto& self, const Expr& expr) -> int {
    if (const auto known = listed.find(expr.term_.get()); known != listed.end()) return known->second;
    Instruction instruction = expr.term_->instruction;
    for (size_t k = 0; k < expr.term_->operands.size(); ++k)
      instruction.operands[k] = self(self, expr.term_->operands[k]);
    return listed[expr.term_.get()] = program.append(instruction);
  };
  for (const Expr& output : outputs) program.outputs.push_back(list(list, output));
  return program;
}

namespace {

Expr make(Op op, DType dtype, std::vector<Expr> operands) { return {{.op = op, .dtype = dtype}, std::move(operands)}; }

// Host numbers count only when they are of a higher category (bool, integer, float) than every tensor.
DType common_dtype(const std::vector<Expr>& values, bool stays_weak) {
  DType strong = DType::boolean;
  DType weak = DType::boolean;
  for (const Expr& value : values) {
    DType& highest = value.weak() ? weak : strong;
    highest = promote(highest, value.dtype());
    stays_weak = stays_weak && value.weak();
  }
  if (stays_weak) return weak;
  if (is_floating(weak) && !is_floating(strong)) return DType::f32;
  return strong == DType::boolean ? weak : strong;
}

// Converts the values for arithmetic in their common dtype, and returns that.
DType unify(std::vector<Expr>& values, bool stays_weak = true) {
  const DType dtype = common_dtype(values, stays_weak);
  for (Expr& value : values) {
    if (widened(value.dtype()) != widened(dtype)) value = cast(value, widened(dtype));
  }
  return dtype;
}

Expr arithmetic(Op op, std::vector<Expr> operands) {
  const DType dtype = unify(operands);
  require(dtype != DType::boolean || op == Op::min || op == Op::max,
          "bools have no such arithmetic; convert them first");
  return make(op, dtype, std::move(operands));
}

Expr comparison(Op op, std::vector<Expr> operands) {
  // A host number is compared as the bf16 that it would be stored as, so that full(0.1) == 0.1.
  if (common_dtype(operands, true) == DType::bf16) {
    for (Expr& operand : operands) operand = cast(operand, DType::bf16);
  }
  unify(operands);
  return make(op, DType::boolean, std::move(operands));
}

Expr real_function(Op op, const Expr& x) {
  const Expr real = floating(x);
  return make(op, real.dtype(), {real});
}

Expr rounding(Op op, const Expr& x) { return is_floating(x.dtype()) ? make(op, x.dtype(), {x}) : x; }
bool both_bool(const Expr& a, const Expr& b) { return a.dtype() == DType::boolean && b.dtype() == DType::boolean; }
bool any_floating(const Expr& a, const Expr& b) { return is_floating(a.dtype()) || is_floating(b.dtype()); }

Expr division(Op op, const Expr& a, const Expr& b) {
  return arithmetic(op, {a, any_floating(a, b) ? b : checked(b, b != 0, "integer division by {}")});
}

}  // namespace

Expr cast(const Expr& x, DType dtype) { return x.dtype() == dtype ? x : make(Op::cast, dtype, {x}); }

Expr floating(const Expr& x) {
  if (is_floating(x.dtype())) return x;
  return cast(x, x.weak() ? DType::f64 : DType::f32);
}

Expr operator-(const Expr& x) { return arithmetic(Op::neg, {x}); }
Expr operator+(const Expr& a, const Expr& b) { return both_bool(a, b) ? a || b : arithmetic(Op::add, {a, b}); }
Expr operator-(const Expr& a, const Expr& b) { return arithmetic(Op::sub, {a, b}); }
Expr operator*(const Expr& a, const Expr& b) { return both_bool(a, b) ? a && b : arithmetic(Op::mul, {a, b}); }
Expr operator/(const Expr& a, const Expr& b) {
  return any_floating(a, b) ? arithmetic(Op::div, {a, b}) : floor_divide(a, b);
}
Expr operator%(const Expr& a, const Expr& b) { return division(Op::mod, a, b); }
Expr floor_divide(const Expr& a, const Expr& b) { return division(Op::floor_div, a, b); }
Expr pow(const Expr& a, const Expr& b) { return arithmetic(Op::pow, {a, b}); }
Expr fma(const Expr& a, const Expr& b, const Expr& c) { return arithmetic(Op::fma, {a, b, c}); }

Expr operator==(const Expr& a, const Expr& b) { return comparison(Op::equal, {a, b}); }
Expr operator!=(const Expr& a, const Expr& b) { return !(a == b); }
Expr operator<(const Expr& a, const Expr& b) { return comparison(Op::less, {a, b}); }
Expr operator<=(const Expr& a, const Expr& b) { return comparison(Op::less_equal, {a, b}); }
Expr operator>(const Expr& a, const Expr& b) { return b < a; }
Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }
Expr operator!(const Expr& x) { return x == false; }  // NOLINT(readability-simplify-boolean-expr): x is a symbol
Expr operator&&(const Expr& a, const Expr& b) { return minimum(cast(a, DType::boolean), cast(b, DType::boolean)); }
Expr operator||(const Expr& a, const Expr& b) { return maximum(cast(a, DType::boolean), cast(b, DType::boolean)); }
Expr isnan(const Expr& x) { return x != x; }  // NOLINT(misc-redundant-expression)
Expr isfinite(const Expr& x) { return abs(floating(x)) < INFINITY; }

Expr where(const Expr& condition, const Expr& a, const Expr& b) {
  require(condition.dtype() == DType::boolean, "the condition is {}, not bool", condition.dtype());
  std::vector<Expr> branches{a, b};
  const DType dtype = unify(branches, condition.weak());
  return make(Op::where, dtype, {condition, branches[0], branches[1]});
}

Expr minimum(const Expr& a, const Expr& b) { return arithmetic(Op::min, {a, b}); }
Expr maximum(const Expr& a, const Expr& b) { return arithmetic(Op::max, {a, b}); }
// By selection, so that x keeps its whole gradient at a bound, where minimum and maximum would halve it.
Expr clamp(const Expr& x, const Expr& low, const Expr& high) {
  const Expr raised = where(x < low, low, x);
  return where(raised > high, high, raised);
}
Expr abs(const Expr& x) { return x.dtype() == DType::boolean ? x : arithmetic(Op::abs, {x}); }
Expr sign(const Expr& x) { return cast(x > 0, x.dtype()) - cast(x < 0, x.dtype()); }
Expr floor(const Expr& x) { return rounding(Op::floor, x); }
Expr ceil(const Expr& x) { return rounding(Op::ceil, x); }
Expr round(const Expr& x) { return rounding(Op::round, x); }

Expr sqrt(const Expr& x) { return real_function(Op::sqrt, x); }
Expr exp(const Expr& x) { return real_function(Op::exp, x); }
Expr expm1(const Expr& x) { return real_function(Op::expm1, x); }
Expr log(const Expr& x) { return real_function(Op::log, x); }
Expr log1p(const Expr& x) { return real_function(Op::log1p, x); }
Expr sin(const Expr& x) { return real_function(Op::sin, x); }
Expr cos(const Expr& x) { return real_function(Op::cos, x); }
Expr tanh(const Expr& x) { return real_function(Op::tanh, x); }
Expr erf(const Expr& x) { return real_function(Op::erf, x); }
Expr sigmoid(const Expr& x) { return real_function(Op::sigmoid, x); }

Expr softplus(const Expr& x) { return with_slope(maximum(x, 0) + log1p(exp(-abs(x))), x, sigmoid(x)); }

// The slope reads the result and not x, so that a product before it need not keep x.
Expr relu(const Expr& x) {
  const Expr y = maximum(x, 0);
  return with_slope(y, x, y > 0);
}

Expr uniform(const Expr& key, const Expr& counter) {
  require(is_integer(key.dtype()) && is_integer(counter.dtype()), "uniform: the key and the counter must be integers");
  return make(Op::uniform, DType::f32, {key, counter});
}

Expr with_slope(const Expr& value, const Expr& x, const Expr& slope) {
  return make(Op::slope, value.dtype(), {value, x, slope});
}

Expr checked(const Expr& value, const Expr& ok, const char* complaint) {
  return {{.op = Op::check, .dtype = value.dtype(), .complaint = complaint}, {value, cast(ok, DType::boolean)}};
}

}  // namespace heddle
