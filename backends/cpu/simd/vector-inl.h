// Helpers over Highway's vectors of floats. Each .cpp file in this folder is compiled once for every instruction set,
// and so is this header, which is why its guard toggles. Each exports one table of loops, chosen at run time.
#if defined(HEDDLE_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef HEDDLE_VECTOR_INL_H
#undef HEDDLE_VECTOR_INL_H
#else
#define HEDDLE_VECTOR_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

// Loops over arrays of vectors must unroll fully, or the vectors cannot stay in registers.
#undef HEDDLE_UNROLL
#define HEDDLE_UNROLL _Pragma("GCC unroll 16")
// The same goes for lambdas that are not inlined.
#undef HEDDLE_INLINE
#define HEDDLE_INLINE HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace heddle::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr int kLanes = static_cast<int>(hn::MaxLanes(kFloats));

HWY_INLINE Vector splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(Vector value, float* to) { hn::StoreU(value, kFloats, to); }

// The first `count` lanes, or all if there are fewer. They touch no memory past those, and the rest load as 0.
HWY_INLINE Vector load(const float* from, int64_t count) {
  if (count >= kLanes) return load(from);
#if !HWY_MEM_OPS_MIGHT_FAULT
  return hn::MaskedLoad(hn::FirstN(kFloats, count), kFloats, from);
#elif HWY_TARGET == HWY_AVX2
  return Vector{_mm256_maskload_ps(from, _mm256_castps_si256(hn::FirstN(kFloats, count).raw))};
#else
  float lanes[kLanes] = {};
  for (int i = 0; i < kLanes; ++i) lanes[i] = i < count ? from[i] : 0;
  return load(lanes);
#endif
}

HWY_INLINE void store(Vector value, float* to, int64_t count) {
  if (count >= kLanes) return store(value, to);
#if !HWY_MEM_OPS_MIGHT_FAULT
  hn::BlendedStore(value, hn::FirstN(kFloats, count), kFloats, to);
#elif HWY_TARGET == HWY_AVX2
  _mm256_maskstore_ps(to, _mm256_castps_si256(hn::FirstN(kFloats, count).raw), value.raw);
#else
  float lanes[kLanes];
  store(value, lanes);
  for (int i = 0; i < kLanes; ++i) {
    if (i < count) to[i] = lanes[i];
  }
#endif
}

// `value` in the first `count` lanes, and `rest` in the others.
HWY_INLINE Vector first(int64_t count, Vector value, Vector rest) {
  return count >= kLanes ? value : hn::IfThenElse(hn::FirstN(kFloats, count), value, rest);
}

// Calls body(i, count) for each vector of a run. The whole ones get a constant count, so their checks compile away.
template <class Body>
HWY_INLINE void for_vectors(int64_t size, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) body(i, kLanes);
  if (i < size) body(i, size - i);
}

HWY_INLINE float sum_of_lanes(Vector v) { return hn::GetLane(hn::SumOfLanes(kFloats, v)); }

// The processor's minimum and maximum lose a NaN in one operand. These keep it.
HWY_INLINE Vector minimum(Vector a, Vector b) { return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b); }
HWY_INLINE Vector maximum(Vector a, Vector b) { return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b); }

template <size_t N>
HWY_INLINE Vector polynomial(Vector x, const float (&highest_first)[N]) {
  Vector y = splat(highest_first[0]);
  HEDDLE_UNROLL for (size_t i = 1; i < N; ++i) y = hn::MulAdd(y, x, splat(highest_first[i]));
  return y;
}

// Highway's Exp holds up to 104. Every result past 89 is infinite anyway.
HWY_INLINE Vector exponential(Vector x) {
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(kFloats, hn::Min(x, splat(89))));
}

// exp for x <= 0, which is all that a softmax needs, in half the steps. Results under 2^-126 become 0.
// x = n ln 2 + r. Adding the magic number leaves n + 127 in the lowest bits, from where a shift makes 2^n.
HWY_INLINE Vector exp_of_negative(Vector x) {
  constexpr float kMagic = 0x1.8p23F + 127;
  const Vector shifted = hn::MulAdd(x, splat(1.44269504F), splat(kMagic));
  const Vector n = shifted - splat(kMagic);
  const Vector r = hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), x));
  constexpr float kSeries[] = {
      0.00138146F, 0.00836871564F, 0.041668389F, 0.166665211F, 0.49999994F, 1, 1};  // a minimax fit
  const Vector power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-87.33F)), polynomial(r, kSeries) * power);
}

// Four chains, because one would wait for each addition.
HWY_INLINE float sum_of(const float* x, int64_t size) {
  Vector sums[4] = {splat(0), splat(0), splat(0), splat(0)};
  int64_t i = 0;
  for (; i + 4 * kLanes <= size; i += 4 * kLanes) {
    HEDDLE_UNROLL for (int k = 0; k < 4; ++k) sums[k] += load(x + i + k * kLanes);
  }
  for (; i < size; i += kLanes) sums[0] += load(x + i, size - i);
  return sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

// The largest of sign * x, or NaN if there is one.
HWY_INLINE float largest_of(const float* x, int64_t size, float sign = 1) {
  Vector best = splat(-INFINITY);
  auto nan = hn::FirstN(kFloats, 0);
  for_vectors(size, [&](int64_t i, int64_t count) HEDDLE_INLINE {
    const Vector value = first(count, load(x + i, count) * splat(sign), best);
    best = hn::Max(best, value);
    nan = hn::Or(nan, hn::IsNaN(value));
  });
  return hn::AllFalse(kFloats, nan) ? hn::GetLane(hn::MaxOfLanes(kFloats, best)) : NAN;
}

}  // namespace heddle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
