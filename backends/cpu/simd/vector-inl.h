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

// An unaligned vector costs two accesses to the cache.
HWY_INLINE int64_t lanes_to_aligned(const float* at) {
  return static_cast<int64_t>(-(reinterpret_cast<std::uintptr_t>(at) / sizeof(float)) % kLanes);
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

// to[i] = from[i step].
HWY_INLINE void copy_floats(const float* from, int64_t step, float* to, int64_t length) {
  // All stores are aligned but the two at the ends, which overlap the others.
  const auto write = [&](const auto& vector_at) HEDDLE_INLINE {
    store(vector_at(0), to);
    for (int64_t i = lanes_to_aligned(to); i + kLanes < length; i += kLanes) store(vector_at(i), to + i);
    store(vector_at(length - kLanes), to + length - kLanes);
  };
  if (length < kLanes && (step == 0 || step == 1))
    return store(step == 0 ? splat(*from) : load(from, length), to, length);
  if (step == 0) return write([same = *from](int64_t) HEDDLE_INLINE { return splat(same); });
  if (step == 1) return write([&](int64_t i) HEDDLE_INLINE { return load(from + i); });
  if (step == -1 && length >= kLanes)
    return write([&](int64_t i) HEDDLE_INLINE { return hn::Reverse(kFloats, load(from + 1 - kLanes - i)); });
  for (int64_t i = 0; i < length; ++i) to[i] = from[i * step];
}

// The even lanes, and the odd lanes, of two vectors laid end to end.
#if HWY_TARGET == HWY_SCALAR
HWY_INLINE Vector evens(Vector low, Vector /*high*/) { return low; }
HWY_INLINE Vector odds(Vector /*low*/, Vector high) { return high; }
#else
HWY_INLINE Vector evens(Vector low, Vector high) { return hn::ConcatEven(kFloats, high, low); }
HWY_INLINE Vector odds(Vector low, Vector high) { return hn::ConcatOdd(kFloats, high, low); }
#endif

HWY_INLINE float sum_of_lanes(Vector v) { return hn::GetLane(hn::SumOfLanes(kFloats, v)); }

// These keep a NaN in either operand. The instructions of x86 keep it in the second.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
HWY_INLINE Vector minimum(Vector a, Vector b) { return hn::IfThenElse(hn::IsNaN(a), a, hn::Min(a, b)); }
HWY_INLINE Vector maximum(Vector a, Vector b) { return hn::IfThenElse(hn::IsNaN(a), a, hn::Max(a, b)); }
#else
HWY_INLINE Vector minimum(Vector a, Vector b) { return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b); }
HWY_INLINE Vector maximum(Vector a, Vector b) { return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b); }
#endif

template <size_t N>
HWY_INLINE Vector polynomial(Vector x, const float (&highest_first)[N]) {
  Vector y = splat(highest_first[0]);
  HEDDLE_UNROLL for (size_t i = 1; i < N; ++i) y = hn::MulAdd(y, x, splat(highest_first[i]));
  return y;
}

// exp(x) 2^-shift, where that is a normal number and the shift a whole one.
// x = n ln 2 + r. Adding the magic number leaves n + 127 in the lowest bits, from where a shift makes 2^n.
HWY_INLINE Vector scaled_exp(Vector x, Vector shift) {
  const Vector magic = splat(0x1.8p23F + 127) - shift;
  const Vector shifted = hn::MulAdd(x, splat(1.44269504F), magic);
  const Vector n = shifted - magic;
  const Vector r = hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), x));
  constexpr float kSeries[] = {
      0.00138146F, 0.00836871564F, 0.041668389F, 0.166665211F, 0.49999994F, 1, 1};  // a minimax fit
  const Vector power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), shifted)));
  return polynomial(r, kSeries) * power;
}

// For x <= 0, which is all that a softmax needs. Results under 2^-126 become 0.
HWY_INLINE Vector exp_of_negative(Vector x) {
  return hn::IfThenZeroElse(hn::Lt(x, splat(-87.33F)), scaled_exp(x, splat(0)));
}

// The last product is what overflows, or becomes subnormal. It is slow then, so what would be 0 is made so before it.
HWY_INLINE Vector exponential(Vector x) {
  const auto negative = hn::Lt(x, splat(0));
  const Vector scaled = scaled_exp(minimum(x, splat(89)), hn::IfThenElse(negative, splat(-32), splat(32)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-104)), scaled) * hn::IfThenElse(negative, splat(0x1p-32F), splat(0x1p32F));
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
