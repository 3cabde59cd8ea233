// One loop an instruction. No loop joins two of them, so a chain gives the same bits whether or not it was fused.
#include <heddle/backends/cpu/simd/instructions.h>
#include <heddle/tensor/random.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "heddle/backends/cpu/simd/instructions.cpp"
#include <hwy/foreach_target.h>
// After foreach_target.h, which includes this file again for each instruction set.
#include <heddle/backends/cpu/simd/vector-inl.h>

HWY_BEFORE_NAMESPACE();
namespace heddle::cpu::HWY_NAMESPACE {
namespace {

using Loop = InstructionLoops::Loop;
using Fold = kind::Reduce::Fold;
using Mask = hn::Mask<Floats>;

// Highway's functions hold on a range. Lanes outside it are rare, and go to the C library one by one.
template <class Exact>
HWY_INLINE Vector patched(Vector y, Mask in_range, Vector a, Vector b, Exact exact) {
  if (HWY_LIKELY(hn::AllTrue(kFloats, in_range))) return y;
  float lanes[3][kLanes];
  store(a, lanes[0]);
  store(b, lanes[1]);
  for (int i = 0; i < kLanes; ++i) lanes[2][i] = exact(lanes[0][i], lanes[1][i]);
  return hn::IfThenElse(in_range, y, load(lanes[2]));
}

HWY_INLINE Mask between(float low, Vector x, float high) {
  return hn::And(hn::Ge(x, splat(low)), hn::Le(x, splat(high)));
}
HWY_INLINE Vector truth(Mask mask) { return hn::IfThenElseZero(mask, splat(1)); }

HWY_INLINE Vector logistic(Vector x) {
  const Vector small = exp_of_negative(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(hn::Lt(x, splat(0)), small, splat(1)) / (splat(1) + small);
}

// Near 0, the Taylor series. Elsewhere, formula 7.1.26 of Abramowitz and Stegun, whose error is under 1.5e-7.
HWY_INLINE Vector error_function(Vector x) {
  constexpr float kTaylor[] = {1.0F / 9360, -1.0F / 1320, 1.0F / 216, -1.0F / 42, 1.0F / 10, -1.0F / 3, 1};
  constexpr float kTail[] = {1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F, 0};
  const Vector near = x * splat(1.128379167F) * polynomial(x * x, kTaylor);
  const Vector t = splat(1) / hn::MulAdd(hn::Abs(x), splat(0.3275911F), splat(1));
  const Vector far = hn::NegMulAdd(polynomial(t, kTail), exp_of_negative(hn::Neg(x * x)), splat(1));
  return hn::IfThenElse(hn::Gt(hn::Abs(x), splat(0.6F)), hn::CopySign(far, x), near);
}

// By squaring for the whole part of the exponent, since exp(b log a) alone loses a digit for each tenfold in b log a.
HWY_INLINE Vector power(Vector a, Vector b) {
  const Vector whole = hn::Round(b);
  const Vector size = hn::Abs(a);
  const Mask real = hn::Or(hn::Gt(a, splat(0)), hn::Eq(whole, b));
  Vector y = splat(1);
  Vector square = a;
  Vector bits = hn::Abs(whole);
  for (int bit = 0; bit < 3; ++bit, square *= square) {
    const Vector half = hn::Floor(bits * splat(0.5F));
    y = hn::IfThenElse(hn::Eq(half + half, bits), y, y * square);
    bits = half;
  }
  y = hn::IfThenElse(hn::Lt(whole, splat(0)), splat(1) / y, y) * hn::Exp(kFloats, (b - whole) * hn::Log(kFloats, size));
  const Mask in_range = hn::And(hn::And(real, between(-7, whole, 7)), between(2e-5F, size, 5e4F));
  return patched(y, in_range, a, b, [](float x, float e) { return std::pow(x, e); });
}

template <Op op>
HWY_INLINE Vector on_floats(Vector a, Vector b, Vector c) {
  switch (op) {
    case Op::neg: return hn::Neg(a);
    case Op::abs: return hn::Abs(a);
    case Op::floor: return hn::CopySign(hn::Floor(a), a);
    case Op::ceil: return hn::CopySign(hn::Ceil(a), a);
    case Op::round:  // Highway's one-lane Round adds a half, which rounds twice
      return patched(hn::Round(a), hn::FirstN(kFloats, kLanes > 1 ? kLanes : 0), a, a,
                     [](float x, float) { return std::nearbyint(x); });
    case Op::sqrt: return hn::Sqrt(a);
    case Op::exp: return exponential(a);
    case Op::expm1:
      return patched(hn::CopySign(hn::Expm1(kFloats, a), a), hn::Le(a, splat(88)), a, a,
                     [](float x, float) { return std::expm1(x); });
    case Op::log:
      return patched(hn::Log(kFloats, a), between(2e-38F, a, 3e38F), a, a, [](float x, float) { return std::log(x); });
    case Op::log1p:
      return patched(hn::Log1p(kFloats, a), between(-0.999F, a, 1e30F), a, a,
                     [](float x, float) { return std::log1p(x); });
    case Op::sin:
      return patched(hn::IfThenElse(hn::Eq(a, splat(0)), a, hn::Sin(kFloats, a)), between(-1000, a, 1000), a, a,
                     [](float x, float) { return std::sin(x); });
    case Op::cos:
      return patched(hn::Cos(kFloats, a), between(-1000, a, 1000), a, a, [](float x, float) { return std::cos(x); });
    case Op::tanh: return hn::IfThenElse(hn::IsNaN(a), a, hn::Tanh(kFloats, a));
    case Op::sigmoid: return logistic(a);
    case Op::erf: return error_function(a);
    case Op::add: return a + b;
    case Op::sub: return a - b;
    case Op::mul: return a * b;
    case Op::div: return a / b;
    case Op::pow: return power(a, b);
    case Op::min: return minimum(a, b);
    case Op::max: return maximum(a, b);
    case Op::less: return truth(hn::Lt(a, b));
    case Op::less_equal: return truth(hn::Le(a, b));
    case Op::equal: return truth(hn::Eq(a, b));
    case Op::fma: return hn::MulAdd(a, b, c);
    case Op::where: return hn::IfThenElse(hn::Eq(a, splat(0)), c, b);
    default: return a;
  }
}

template <Op op>
void float_loop(void* out, const Source* operands, int64_t size) {
  constexpr int kLast = std::max(operand_count(op), 1) - 1;
  const Source a = operands[0];
  const Source b = operands[std::min(1, kLast)];
  const Source c = operands[kLast];
  const auto at = [](Source source, int64_t i)
                      HEDDLE_INLINE { return load(static_cast<const float*>(source.data) + (i & source.mask)); };
  _Pragma("GCC unroll 2") for (int64_t i = 0; i < size; i += kLanes) {
    store(on_floats<op>(at(a, i), at(b, i), at(c, i)), static_cast<float*>(out) + i);
  }
}

// Integers and conversions are plain blocks that the compiler vectorises, because Highway's cover of 64-bit lanes
// differs between its versions and targets.
template <class Function, class Out, class... In, size_t... K>
HWY_INLINE void run_blocks(Out (Function::* /*signature*/)(In...) const, std::index_sequence<K...> /*operands*/,
                           void* out, const Source* operands, int64_t size) {
  const Source sources[] = {operands[K]...};
  for (int64_t i = 0; i < size; i += kBlock) {
    Out block[kBlock];
    _Pragma("GCC unroll 1") for (int j = 0; j < kBlock; ++j) block[j] =
        Function()((static_cast<const In*>(sources[K].data) + (i & sources[K].mask))[j]...);
    std::copy_n(block, kBlock, static_cast<Out*>(out) + i);
  }
}

template <size_t Arity, class Function>
void block_loop(void* out, const Source* operands, int64_t size) {
  run_blocks(&Function::operator(), std::make_index_sequence<Arity>(), out, operands, size);
}

template <size_t Arity, class Function>
Loop blocks(Function /*function*/) {
  return block_loop<Arity, Function>;
}

Loop cast_loop(DType to, DType from) {
  if (from == DType::f32) {
    if (to == DType::boolean) return blocks<1>([](float x) { return x != 0 ? 1.0F : 0.0F; });
    if (to == DType::bf16) return blocks<1>([](float x) { return static_cast<float>(BFloat16(x)); });
    if (to == DType::i64) return blocks<1>([](float x) { return Scalar::truncated(x); });
    if (to == DType::f64) return blocks<1>([](float x) { return static_cast<double>(x); });
  }
  if (from == DType::i64) {
    if (to == DType::boolean) return blocks<1>([](int64_t x) { return x != 0 ? 1.0F : 0.0F; });
    if (to == DType::u8) return blocks<1>([](int64_t x) { return x & 0xFF; });
    if (to == DType::i32) return blocks<1>([](int64_t x) { return int64_t{static_cast<std::int32_t>(x)}; });
    if (to == DType::f32) return blocks<1>([](int64_t x) { return static_cast<float>(x); });
  }
  return from == DType::f64 && to == DType::f32 ? blocks<1>([](double x) { return static_cast<float>(x); }) : nullptr;
}

// As in the reference: it rounds down, and neither 0 nor -1 can trap.
HWY_INLINE std::uint64_t floor_quotient(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

// Sums and products are unsigned, so that they wrap.
Loop integer_loop(Op op) {
  using std::uint64_t;
  switch (op) {
    case Op::neg: return blocks<1>([](uint64_t a) { return -a; });
    case Op::abs: return blocks<1>([](uint64_t a) { return static_cast<int64_t>(a) < 0 ? -a : a; });
    case Op::add: return blocks<2>([](uint64_t a, uint64_t b) { return a + b; });
    case Op::sub: return blocks<2>([](uint64_t a, uint64_t b) { return a - b; });
    case Op::mul: return blocks<2>([](uint64_t a, uint64_t b) { return a * b; });
    case Op::floor_div: return blocks<2>([](int64_t a, int64_t b) { return floor_quotient(a, b); });
    case Op::mod: return blocks<2>([](int64_t a, int64_t b) { return b == 0 ? 0 : a - floor_quotient(a, b) * b; });
    case Op::min: return blocks<2>([](int64_t a, int64_t b) { return a < b ? a : b; });
    case Op::max: return blocks<2>([](int64_t a, int64_t b) { return a > b ? a : b; });
    case Op::less: return blocks<2>([](int64_t a, int64_t b) { return a < b ? 1.0F : 0.0F; });
    case Op::less_equal: return blocks<2>([](int64_t a, int64_t b) { return a <= b ? 1.0F : 0.0F; });
    case Op::equal: return blocks<2>([](int64_t a, int64_t b) { return a == b ? 1.0F : 0.0F; });
    case Op::uniform: return blocks<2>([](uint64_t key, uint64_t counter) { return uniform_at(key, counter); });
    case Op::where: return blocks<3>([](float a, int64_t b, int64_t c) { return a != 0 ? b : c; });
    default: return nullptr;
  }
}

template <Op... ops>
Loop float_loop_among(Op op) {
  Loop loop = nullptr;
  ((loop = op == ops ? float_loop<ops> : loop), ...);
  return loop;
}

Loop loop_for(Op op, DType dtype, DType operand) {
  if (op == Op::cast) return cast_loop(dtype, operand);
  if (operand != DType::f32) return operand == DType::i64 ? integer_loop(op) : nullptr;
  return float_loop_among<Op::neg, Op::abs, Op::floor, Op::ceil, Op::round, Op::sqrt, Op::exp, Op::expm1, Op::log,
                          Op::log1p, Op::sin, Op::cos, Op::tanh, Op::sigmoid, Op::erf, Op::add, Op::sub, Op::mul,
                          Op::div, Op::pow, Op::min, Op::max, Op::less, Op::less_equal, Op::equal, Op::fma, Op::where>(
      op);
}

// Calls body(offset, done, length) for each evenly spaced run among elements [start, start + size) of a layout.
template <class Body>
HWY_INLINE void for_runs(const Layout& layout, int64_t start, int64_t size, const Body& body) {
  const int last = layout.shape.size() - 1;
  if (last == 0) return body(start * layout.strides[0], 0, size);
  int64_t index[Shape::kMaxRank];
  int64_t offset = 0;
  for (int d = last; d >= 0; --d) {
    index[d] = start % layout.shape[d];
    start /= layout.shape[d];
    offset += index[d] * layout.strides[d];
  }
  for (int64_t done = 0; done < size;) {
    const int64_t length = std::min(size - done, layout.shape[last] - index[last]);
    body(offset, done, length);
    done += length;
    offset -= std::exchange(index[last], 0) * layout.strides[last];
    for (int d = last - 1; d >= 0; --d) {
      offset += layout.strides[d];
      if (++index[d] < layout.shape[d]) break;
      offset -= std::exchange(index[d], 0) * layout.strides[d];
    }
  }
}

// Calls body(stored, held) with null pointers to a dtype's types in memory and in a register.
template <class Body>
HWY_INLINE void with_types(DType dtype, const Body& body) {
  constexpr float* kFloat = nullptr;
  constexpr int64_t* kInteger = nullptr;
  switch (dtype) {
    case DType::boolean: return body(static_cast<bool*>(nullptr), kFloat);
    case DType::u8: return body(static_cast<std::uint8_t*>(nullptr), kInteger);
    case DType::i32: return body(static_cast<std::int32_t*>(nullptr), kInteger);
    case DType::i64: return body(kInteger, kInteger);
    case DType::bf16: return body(static_cast<BFloat16*>(nullptr), kFloat);
    case DType::f32: return body(kFloat, kFloat);
    case DType::f64: return body(static_cast<double*>(nullptr), static_cast<double*>(nullptr));
  }
}

template <class To, class From>
HWY_INLINE To converted(const From& value) {
  // A bool is read as a byte, because a file may hold others than 0 and 1.
  if constexpr (std::is_same_v<From, bool>)
    return reinterpret_cast<const std::uint8_t&>(value) != 0 ? 1 : 0;
  else
    return static_cast<To>(value);
}

template <class To, class From>
HWY_INLINE void copy_run(const From* from, int64_t from_stride, To* to, int64_t to_stride, int64_t length) {
  if constexpr (std::is_same_v<To, float> && std::is_same_v<From, float>) {
    if (to_stride == 1 && from_stride == -1) return void(std::reverse_copy(from + 1 - length, from + 1, to));
    if (to_stride == 1 && (from_stride == 0 || from_stride == 1)) {
      const Vector same = splat(*from);
      return for_vectors(length, [&](int64_t i, int64_t n)
                                     HEDDLE_INLINE { store(from_stride == 0 ? same : load(from + i, n), to + i, n); });
    }
  }
  if (std::is_same_v<To, From> && from_stride == 0 && to_stride == 1) {
    std::fill_n(to, length, converted<To>(*from));
  } else if (from_stride == 1 && to_stride == 1) {
    for (int64_t i = 0; i < length; ++i) to[i] = converted<To>(from[i]);
  } else {
    for (int64_t i = 0; i < length; ++i) to[i * to_stride] = converted<To>(from[i * from_stride]);
  }
}

void load_tile(DType dtype, const void* memory, const Layout& layout, int64_t start, int64_t size, void* out,
               bool to_f32) {
  const auto copy = [&]<class Stored, class Held>(Stored*, Held*) HEDDLE_INLINE {
    for_runs(layout, start, size, [&](int64_t offset, int64_t done, int64_t length) HEDDLE_INLINE {
      copy_run(static_cast<const Stored*>(memory) + offset, layout.strides.back(), static_cast<Held*>(out) + done, 1,
               length);
    });
  };
  if (dtype == DType::u8 && to_f32) return copy(static_cast<std::uint8_t*>(nullptr), static_cast<float*>(nullptr));
  with_types(dtype, copy);
}

void store_tile(DType dtype, const void* in, const Layout& layout, int64_t start, int64_t size, void* memory) {
  with_types(dtype, [&]<class Stored, class Held>(Stored*, Held*) HEDDLE_INLINE {
    for_runs(layout, start, size, [&](int64_t offset, int64_t done, int64_t length) HEDDLE_INLINE {
      copy_run(static_cast<const Held*>(in) + done, 1, static_cast<Stored*>(memory) + offset, layout.strides.back(),
               length);
    });
  });
}

void count_tile(int64_t first, const Layout& layout, int64_t start, int64_t size, int64_t* out) {
  const int64_t stride = layout.strides.back();
  for_runs(layout, start, size, [&](int64_t offset, int64_t done, int64_t length) HEDDLE_INLINE {
    for (int64_t i = 0; i < length; ++i) out[done + i] = first + offset + i * stride;
  });
}

float fold_run(Fold fold, const float* x, int64_t size) {
  if (fold == Fold::sum) return sum_of(x, size);
  return fold == Fold::max ? largest_of(x, size) : -largest_of(x, size, -1);
}

template <Op op>
HWY_INLINE void fold_columns_by(const float* x, int64_t rows, int64_t width, float* totals) {
  for_vectors(width, [&](int64_t i, int64_t n) HEDDLE_INLINE {
    Vector total = load(totals + i, n);
    int64_t row = 0;
    // Summing four rows first is both quicker and more accurate than one long chain.
    for (; op == Op::add && row + 4 <= rows; row += 4) {
      const auto at = [&](int k) HEDDLE_INLINE { return load(x + (row + k) * width + i, n); };
      total += (at(0) + at(1)) + (at(2) + at(3));
    }
    // NaNs are noted apart from the total, so that a row waits for only one instruction of the row before.
    Mask nan = hn::IsNaN(total);
    for (; row < rows; ++row) {
      const Vector value = load(x + row * width + i, n);
      total = op == Op::add ? total + value : (op == Op::max ? hn::Max(total, value) : hn::Min(total, value));
      nan = hn::Or(nan, hn::IsNaN(value));
    }
    store(op == Op::add ? total : hn::IfThenElse(nan, splat(NAN), total), totals + i, n);
  });
}

void fold_columns(Fold fold, const float* x, int64_t rows, int64_t width, float* totals) {
  if (fold == Fold::sum)
    fold_columns_by<Op::add>(x, rows, width, totals);
  else if (fold == Fold::max)
    fold_columns_by<Op::max>(x, rows, width, totals);
  else
    fold_columns_by<Op::min>(x, rows, width, totals);
}

const InstructionLoops* loops() {
  static constexpr InstructionLoops kLoops{loop_for, load_tile, store_tile, count_tile, fold_run, fold_columns};
  return &kLoops;
}

}  // namespace
}  // namespace heddle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace heddle::cpu {

HWY_EXPORT(loops);
const InstructionLoops& instruction_loops() { return *HWY_DYNAMIC_DISPATCH(loops)(); }

}  // namespace heddle::cpu
#endif
