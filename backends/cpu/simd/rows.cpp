// Each loop makes several passes over its row, of which only the first waits for memory.
#include <heddle/backends/cpu/simd/rows.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "heddle/backends/cpu/simd/rows.cpp"
#include <hwy/foreach_target.h>
// After foreach_target.h, which includes this file again for each instruction set.
#include <heddle/backends/cpu/simd/vector-inl.h>

HWY_BEFORE_NAMESPACE();
namespace heddle::cpu::HWY_NAMESPACE {
namespace {

// The sum of term(i, count) over a row. A long row is summed in pieces, which are joined in double.
template <class Term>
HWY_INLINE float sum_over(int64_t size, const Term& term) {
  constexpr int64_t kPiece = 64 * kLanes;
  double total = 0;
  for (int64_t start = 0; start < size; start += kPiece) {
    Vector sum = splat(0);
    for_vectors(std::min(kPiece, size - start),
                [&](int64_t i, int64_t n) HEDDLE_INLINE { sum += first(n, term(start + i, n), splat(0)); });
    total += sum_of_lanes(sum);
  }
  return static_cast<float>(total);
}

template <class Value>
HWY_INLINE void write(float* y, int64_t size, const Value& value) {
  for_vectors(size, [&](int64_t i, int64_t n) HEDDLE_INLINE { store(value(i, n), y + i, n); });
}

void fill(float* y, int64_t size, float value) { copy_floats(&value, 0, y, size); }

float sum(const float* x, int64_t size) {
  return sum_over(size, [&](int64_t i, int64_t n) HEDDLE_INLINE { return load(x + i, n); });
}

SoftmaxStats softmax_stats(const float* x, int64_t size) {
  const float max = largest_of(x, size);
  return {max, std::log(sum_over(size, [&](int64_t i, int64_t n)
                                           HEDDLE_INLINE { return exp_of_negative(load(x + i, n) - splat(max)); }))};
}

void softmax(const float* x, int64_t size, bool log, float* y) {
  if (log) {
    const SoftmaxStats stats = softmax_stats(x, size);
    return write(y, size, [&](int64_t i, int64_t n) HEDDLE_INLINE {
      return (load(x + i, n) - splat(stats.max)) - splat(stats.log_sum);
    });
  }
  const Vector max = splat(largest_of(x, size));
  const Vector scale = splat(1 / sum_over(size, [&](int64_t i, int64_t n) HEDDLE_INLINE {
                               const Vector term = exp_of_negative(load(x + i, n) - max);
                               store(term, y + i, n);
                               return term;
                             }));
  write(y, size, [&](int64_t i, int64_t n) HEDDLE_INLINE { return load(y + i, n) * scale; });
}

void softmax_down(const float* x, int64_t rows, int64_t columns, int64_t pitch, bool log, float* y) {
  constexpr int64_t kPiece = 64;  // rows that are summed apart from the rest
  alignas(64) float max[kStrip];
  alignas(64) float total[kStrip];
  alignas(64) float recent[kStrip];
  const auto each_of = [&](int64_t begin, int64_t end, const auto& body) HEDDLE_INLINE {
    for (int64_t row = begin; row < end; ++row)
      for_vectors(columns, [&](int64_t j, int64_t n) HEDDLE_INLINE { body(row * pitch + j, j, n); });
  };
  const auto set = [&](float* line, const auto& value) HEDDLE_INLINE {
    for (int64_t j = 0; j < columns; j += kLanes) store(value(j), line + j);
  };
  const auto zero = [](int64_t /*column*/) HEDDLE_INLINE { return splat(0); };
  set(max, [&](int64_t j) HEDDLE_INLINE { return load(x + j, columns - j); });
  each_of(1, rows, [&](int64_t at, int64_t j, int64_t n) HEDDLE_INLINE {
    store(maximum(load(max + j), load(x + at, n)), max + j);
  });
  set(total, zero);
  for (int64_t begin = 0; begin < rows; begin += kPiece) {
    set(recent, zero);
    each_of(begin, std::min(begin + kPiece, rows), [&](int64_t at, int64_t j, int64_t n) HEDDLE_INLINE {
      const Vector shifted = load(x + at, n) - load(max + j);
      const Vector term = exp_of_negative(shifted);
      store(log ? shifted : term, y + at, n);
      store(load(recent + j) + term, recent + j);
    });
    set(total, [&](int64_t j) HEDDLE_INLINE { return load(total + j) + load(recent + j); });
  }
  set(total, [&](int64_t j) HEDDLE_INLINE {
    const Vector sum = load(total + j);
    return log ? hn::IfThenElse(hn::IsNaN(sum), sum, hn::Log(kFloats, sum)) : splat(1) / sum;
  });
  each_of(0, rows, [&](int64_t at, int64_t j, int64_t n) HEDDLE_INLINE {
    store(log ? load(y + at, n) - load(total + j) : load(y + at, n) * load(total + j), y + at, n);
  });
}

void softmax_gradient(const float* y, const float* dy, int64_t size, bool log, float* dx) {
  if (log) {
    const Vector total = splat(sum(dy, size));
    return write(dx, size, [&](int64_t i, int64_t n) HEDDLE_INLINE {
      return hn::NegMulAdd(exp_of_negative(load(y + i, n)), total, load(dy + i, n));
    });
  }
  const Vector total =
      splat(sum_over(size, [&](int64_t i, int64_t n) HEDDLE_INLINE { return load(y + i, n) * load(dy + i, n); }));
  write(dx, size, [&](int64_t i, int64_t n) HEDDLE_INLINE { return load(y + i, n) * (load(dy + i, n) - total); });
}

void scaled_softmax(const float* x, int64_t size, SoftmaxStats stats, float scale, float shift, float* y) {
  write(y, size, [&](int64_t i, int64_t n) HEDDLE_INLINE {
    return hn::MulAdd(exp_of_negative((load(x + i, n) - splat(stats.max)) - splat(stats.log_sum)), splat(scale),
                      splat(shift));
  });
}

NormStats layer_norm(const float* x, const float* weight, const float* bias, int64_t size, float eps, float* y) {
  const auto count = static_cast<float>(size);
  // The mean of the differences from x[0] is exact for a constant row, and loses nothing to a large offset.
  const float mean =
      x[0] + sum_over(size, [&](int64_t i, int64_t n) HEDDLE_INLINE { return load(x + i, n) - splat(x[0]); }) / count;
  const auto centred = [&](int64_t i, int64_t n) HEDDLE_INLINE { return load(x + i, n) - splat(mean); };
  const float variance =
      sum_over(size, [&](int64_t i, int64_t n) HEDDLE_INLINE { return centred(i, n) * centred(i, n); }) / count;
  const float inverse_std = 1 / std::sqrt(variance + eps);
  write(y, size, [&](int64_t i, int64_t n) HEDDLE_INLINE {
    return hn::MulAdd(centred(i, n) * splat(inverse_std), load(weight + i, n), load(bias + i, n));
  });
  return {mean, inverse_std};
}

// With u the normalised x and g = dy weight: dx = (g - mean(g) - u mean(g u)) / deviation.
void layer_norm_gradient(const float* x, const float* weight, const float* dy, int64_t size, NormStats stats, float* dx,
                         float* dweight, float* dbias) {
  const auto count = static_cast<float>(size);
  const auto u = [&](int64_t i, int64_t n)
                     HEDDLE_INLINE { return (load(x + i, n) - splat(stats.mean)) * splat(stats.inverse_std); };
  const auto g = [&](int64_t i, int64_t n) HEDDLE_INLINE { return load(dy + i, n) * load(weight + i, n); };
  const Vector offset = splat(sum_over(size, g) / count);
  const Vector tilt =
      splat(sum_over(size, [&](int64_t i, int64_t n) HEDDLE_INLINE { return g(i, n) * u(i, n); }) / count);
  for_vectors(size, [&](int64_t i, int64_t n) HEDDLE_INLINE {
    const Vector normal = u(i, n);
    const Vector upstream = load(dy + i, n);
    store(hn::NegMulAdd(normal, tilt, g(i, n) - offset) * splat(stats.inverse_std), dx + i, n);
    store(hn::MulAdd(upstream, normal, load(dweight + i, n)), dweight + i, n);
    store(upstream + load(dbias + i, n), dbias + i, n);
  });
}

const RowLoops* loops() {
  static constexpr RowLoops kLoops{fill,           sum,          softmax_stats,
                                   softmax,        softmax_down, softmax_gradient,
                                   scaled_softmax, layer_norm,   layer_norm_gradient};
  return &kLoops;
}

}  // namespace
}  // namespace heddle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace heddle::cpu {

HWY_EXPORT(loops);
const RowLoops& row_loops() { return *HWY_DYNAMIC_DISPATCH(loops)(); }

}  // namespace heddle::cpu
#endif
