// No two instructions are ever joined into one rounding, so a chain gives the same bits whether or not it was fused.
#include <heddle/backends/cpu/simd/chain.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "heddle/backends/cpu/simd/chain.cpp"
#include <hwy/foreach_target.h>
// After foreach_target.h, which includes this file again for each instruction set.
#include <heddle/backends/cpu/simd/vector-inl.h>

HWY_BEFORE_NAMESPACE();
namespace heddle::cpu::HWY_NAMESPACE {
namespace {

using Mask = hn::Mask<Floats>;
constexpr int kVectors = 8;
constexpr int kElements = kVectors * kLanes;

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

// A minimax fit of erf(x) / x as a ratio of polynomials in x², good to 3 ulps. Past kLimit it rounds to 1.
HWY_INLINE Vector error_function(Vector x) {
  constexpr float kLimit = 3.92F;
  constexpr float kAbove[] = {2.05008655e-6F, 2.84883456e-4F, 0.00376563892F, 0.0527487919F, 0.190406948F, 1.12837911F};
  constexpr float kBelow[] = {3.80917445e-5F, 0.00116254122F, 0.0149692604F, 0.114109315F, 0.502076507F, 1};
  const Vector y = x * polynomial(x * x, kAbove) / polynomial(x * x, kBelow);
  const Mask flat = hn::Or(hn::Gt(hn::Abs(x), splat(kLimit)), hn::Gt(hn::Abs(y), splat(1)));
  return hn::IfThenElse(flat, hn::CopySign(splat(1), x), y);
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

// The other operands give their k-th vector when called.
template <Op op, int Vectors, class X, class Y>
HWY_INLINE void apply(Vector (&held)[Vectors], int place, const X& x, const Y& y) {
  const auto all = [&](const auto& result) HEDDLE_INLINE {
    HEDDLE_UNROLL for (int k = 0; k < Vectors; ++k) held[k] = result(held[k], x(k), y(k));
  };
  if (operand_count(op) == 1 || place == 0)
    all([](Vector own, Vector a, Vector b) HEDDLE_INLINE { return on_floats<op>(own, a, b); });
  else if (operand_count(op) == 2 || place == 1)
    all([](Vector own, Vector a, Vector b) HEDDLE_INLINE { return on_floats<op>(a, own, b); });
  else
    all([](Vector own, Vector a, Vector b) HEDDLE_INLINE { return on_floats<op>(a, b, own); });
}

// A long function needs the registers for itself, and so works in memory. Lanes past the end stay in its range.
template <Op op>
HWY_NOINLINE void apply_long(const float* a, const float* b, int64_t size, float* out) {
  for_vectors(size, [&](int64_t i, int64_t n) HEDDLE_INLINE {
    store(on_floats<op>(first(n, load(a + i, n), splat(1)), first(n, load(b + i, n), splat(1)), splat(0)), out + i);
  });
}

using LongFunction = void (*)(const float*, const float*, int64_t, float*);

template <Op... ops>
constexpr auto long_functions() {
  std::array<LongFunction, static_cast<size_t>(Op::slope)> all{};
  ((all[static_cast<size_t>(ops)] = apply_long<ops>), ...);
  return all;
}

// So many vectors from `start` on, each of `lanes` elements.
template <int Vectors>
HWY_INLINE void run_links(std::span<const Link> chain, const Source* sources, int64_t start, int64_t lanes,
                          int64_t ahead) {
  static constexpr auto kLong = long_functions<Op::round, Op::exp, Op::expm1, Op::log, Op::log1p, Op::sin, Op::cos,
                                               Op::tanh, Op::sigmoid, Op::erf, Op::pow>();
  const auto address = [&](int value) HEDDLE_INLINE {
    return static_cast<float*>(sources[value].data) + (start & sources[value].mask);
  };
  Vector held[Vectors];
  const auto take = [&](const float* from) HEDDLE_INLINE {
    HEDDLE_UNROLL for (int k = 0; k < Vectors; ++k) held[k] = load(from + k * kLanes, lanes);
  };
  const auto put = [&](float* to) HEDDLE_INLINE {
    HEDDLE_UNROLL for (int k = 0; k < Vectors; ++k) store(held[k], to + k * kLanes, lanes);
  };
  alignas(64) float spare[Vectors * kLanes];
  HEDDLE_UNROLL for (Vector& vector : held) vector = splat(0);
  for (const Link& link : chain) {
    if (link.prefetch >= 0) {
      const float* later = address(link.prefetch) + ahead;
      HEDDLE_UNROLL for (int i = 0; i < Vectors * kLanes; i += kBlock) __builtin_prefetch(later + i);
    }
    if (link.load >= 0) take(address(link.load));
    const float* second = link.others[0] >= 0 ? address(link.others[0]) : spare;
    const float* third = link.others[1] >= 0 ? address(link.others[1]) : spare;
    const auto x = [&](int k) HEDDLE_INLINE { return load(second + k * kLanes, lanes); };
    const auto y = [&](int k) HEDDLE_INLINE { return load(third + k * kLanes, lanes); };
    switch (link.op) {
      case Op::input: break;
      case Op::neg: apply<Op::neg>(held, link.held, x, y); break;
      case Op::abs: apply<Op::abs>(held, link.held, x, y); break;
      case Op::floor: apply<Op::floor>(held, link.held, x, y); break;
      case Op::ceil: apply<Op::ceil>(held, link.held, x, y); break;
      case Op::sqrt: apply<Op::sqrt>(held, link.held, x, y); break;
      case Op::add: apply<Op::add>(held, 0, x, y); break;
      case Op::sub: apply<Op::sub>(held, link.held, x, y); break;
      case Op::mul: apply<Op::mul>(held, 0, x, y); break;
      case Op::div: apply<Op::div>(held, link.held, x, y); break;
      case Op::min: apply<Op::min>(held, link.held, x, y); break;
      case Op::max: apply<Op::max>(held, link.held, x, y); break;
      case Op::less: apply<Op::less>(held, link.held, x, y); break;
      case Op::less_equal: apply<Op::less_equal>(held, link.held, x, y); break;
      case Op::equal: apply<Op::equal>(held, 0, x, y); break;
      case Op::fma: apply<Op::fma>(held, link.held == 2 ? 2 : 0, x, y); break;
      case Op::where: apply<Op::where>(held, link.held, x, y); break;
      default:
        put(spare);
        kLong[static_cast<size_t>(link.op)](link.held == 0 ? spare : second, link.held == 0 ? second : spare,
                                            Vectors * lanes, spare);
        take(spare);
    }
    if (link.store >= 0) put(address(link.store));
  }
}

HWY_NOINLINE void run_singly(std::span<const Link> chain, const Source* sources, int64_t start, int64_t end,
                             int64_t ahead) {
  for (; start < end; start += kLanes)
    run_links<1>(chain, sources, start, std::min<int64_t>(kLanes, end - start), ahead);
}

void run_chain(std::span<const Link> chain, const Source* sources, int64_t size, int64_t ahead) {
  const int last = chain.back().store;
  int64_t start = size >= 4 * kElements && last >= 0 ? lanes_to_aligned(static_cast<float*>(sources[last].data)) : 0;
  if (start > 0) run_singly(chain, sources, 0, start, ahead);
  for (; start + kElements <= size; start += kElements) run_links<kVectors>(chain, sources, start, kLanes, ahead);
  for (; start + kElements / 4 <= size; start += kElements / 4)
    run_links<kVectors / 4>(chain, sources, start, kLanes, ahead);
  if (start < size) run_singly(chain, sources, start, size, ahead);
}

void fill(float* block, float value) {
  HEDDLE_UNROLL for (int i = 0; i < kHeld; i += kLanes) store(splat(value), block + i);
}

// Bit k of `Spread` is set if operand k is.
template <Op op, unsigned Spread>
void run_lone(const Plane* planes, int64_t rows, int64_t columns) {
  constexpr int kOperands = operand_count(op);
  Plane at[kOperands + 1];
  std::copy_n(planes, kOperands + 1, at);
  for (; rows > 0; --rows) {
    Vector same[kOperands];
    HEDDLE_UNROLL for (int k = 0; k < kOperands; ++k) same[k] = splat(*at[k + 1].data);
    for_vectors(columns, [&](int64_t j, int64_t n) HEDDLE_INLINE {
      const auto operand = [&](int k) HEDDLE_INLINE {
        return (Spread >> k & 1U) != 0 ? same[k] : load(at[k + 1].data + j, n);
      };
      store(on_floats<op>(operand(0), operand(kOperands / 2), operand(kOperands - 1)), at[0].data + j, n);
    });
    HEDDLE_UNROLL for (Plane& plane : at) plane.data += plane.pitch;
  }
}

template <Op op>
void lone(const Plane* planes, int64_t rows, int64_t columns) {
  static constexpr auto kLoops = []<unsigned... Spread>(std::integer_sequence<unsigned, Spread...>) {
    return std::array{run_lone<op, Spread>...};
  }
  (std::make_integer_sequence<unsigned, 1U << operand_count(op)>());
  unsigned spread = 0;
  for (int k = 0; k < operand_count(op); ++k) spread |= planes[k + 1].step == 0 ? 1U << k : 0;
  kLoops[spread](planes, rows, columns);
}

void lone_copy(const Plane* planes, int64_t rows, int64_t columns) {
  const Plane to = planes[0];
  const Plane from = planes[1];
  for (int64_t i = 0; i < rows; ++i)
    copy_floats(from.data + i * from.pitch, from.step, to.data + i * to.pitch, columns);
}

ChainLoops::Lone lone_loop_for(Op op) {
  switch (op) {
    case Op::input: return lone_copy;
    case Op::neg: return lone<Op::neg>;
    case Op::abs: return lone<Op::abs>;
    case Op::max: return lone<Op::max>;
    case Op::add: return lone<Op::add>;
    case Op::sub: return lone<Op::sub>;
    case Op::mul: return lone<Op::mul>;
    case Op::div: return lone<Op::div>;
    case Op::fma: return lone<Op::fma>;
    case Op::where: return lone<Op::where>;
    default: return nullptr;
  }
}

const ChainLoops* loops() {
  static constexpr ChainLoops kLoops{run_chain, fill, lone_loop_for};
  return &kLoops;
}

}  // namespace
}  // namespace heddle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace heddle::cpu {

HWY_EXPORT(loops);
const ChainLoops& chain_loops() { return *HWY_DYNAMIC_DISPATCH(loops)(); }

}  // namespace heddle::cpu
#endif
