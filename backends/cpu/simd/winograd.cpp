// Winograd's F(4, r) (Lavin and Gray, 2016): y = Aᵀ [(G g) ⊙ (Bᵀ d)], where A and G evaluate polynomials at r + 3
// points and Bᵀ interpolates. The matrices are worked out from those points when this file is compiled.
#include <heddle/backends/cpu/simd/winograd.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "heddle/backends/cpu/simd/winograd.cpp"
#include <hwy/foreach_target.h>
// After foreach_target.h, which includes this file again for each instruction set.
#include <heddle/backends/cpu/simd/vector-inl.h>

HWY_BEFORE_NAMESPACE();
namespace heddle::cpu::HWY_NAMESPACE {
namespace {

// A row for each point: 0, then pairs p and -p, then infinity. The rows of a pair differ only in the signs of their
// odd columns, which halves the work of applying them.
template <int Points, int Columns>
struct Transform {
  static constexpr int kPoints = Points;
  static constexpr int kColumns = Columns;
  float at[Points][Columns];
};

constexpr double kFinitePoints[] = {0, 1, -1, 2, -2, 0.5, -0.5};

// Row i holds the powers of point i. For G, it is divided by the product of that point's distances from the others.
template <int Points, int Columns>
constexpr Transform<Points, Columns> evaluation(bool divided) {
  Transform<Points, Columns> matrix{};
  for (int i = 0; i + 1 < Points; ++i) {
    double power = 1;
    for (int j = 0; divided && j + 1 < Points; ++j) power /= j == i ? 1 : kFinitePoints[i] - kFinitePoints[j];
    for (int k = 0; k < Columns; ++k, power *= kFinitePoints[i]) matrix.at[i][k] = static_cast<float>(power);
  }
  matrix.at[Points - 1][Columns - 1] = 1;
  return matrix;
}

// Row i holds the coefficients of the product of x - p over every finite point p but the i-th.
template <int Points>
constexpr Transform<Points, Points> interpolation() {
  Transform<Points, Points> matrix{};
  for (int i = 0; i < Points; ++i) {
    auto& row = matrix.at[i];
    row[0] = 1;
    for (int j = 0; j + 1 < Points; ++j) {
      for (int k = Points - 1; j != i && k >= 0; --k)
        row[k] = (k > 0 ? row[k - 1] : 0) - static_cast<float>(kFinitePoints[j]) * row[k];
    }
  }
  return matrix;
}

template <int R>
constexpr auto kB = interpolation<R + kWinogradTile - 1>();
template <int R>
constexpr auto kG = evaluation<R + kWinogradTile - 1, R>(true);
template <int R>
constexpr auto kA = evaluation<R + kWinogradTile - 1, kWinogradTile>(false);

// A sum of multiples. The weights are constants once loops are unrolled, so the zeros and the first addition vanish.
struct Sum {
  HWY_INLINE explicit Sum(Vector zero) : value(zero) {}
  HWY_INLINE void add(float weight, Vector x) {
    if (weight == 0) return;
    const Vector scaled = weight == 1 ? x : x * splat(weight);
    if (empty)
      value = scaled;
    else
      value = weight == 1 ? value + x : hn::MulAdd(x, splat(weight), value);
    empty = false;
  }

  Vector value;
  bool empty = true;
};

// y = M x.
template <const auto& M, int Points = M.kPoints, int Columns = M.kColumns>
HWY_INLINE void apply(const Vector (&x)[Columns], Vector (&y)[Points]) {
  HEDDLE_UNROLL for (int i = 0; i < Points; ++i) {
    if (i > 0 && i % 2 == 0) continue;
    Sum parts[] = {Sum(splat(0)), Sum(splat(0))};
    const bool pair = i > 0 && i + 1 < Points;
    HEDDLE_UNROLL for (int k = 0; k < Columns; ++k) parts[pair ? k % 2 : 0].add(M.at[i][k], x[k]);
    y[i] = pair ? parts[0].value + parts[1].value : parts[0].value;
    if (pair) y[i + 1] = parts[0].value - parts[1].value;
  }
}

// x = Mᵀ y.
template <const auto& M, int Points = M.kPoints, int Columns = M.kColumns>
HWY_INLINE void apply_transposed(const Vector (&y)[Points], Vector (&x)[Columns]) {
  HEDDLE_UNROLL for (int k = 0; k < Columns; ++k) {
    Sum sum(splat(0));
    sum.add(M.at[0][k], y[0]);
    sum.add(M.at[Points - 1][k], y[Points - 1]);
    HEDDLE_UNROLL for (int i = 1; i + 1 < Points; i += 2)
        sum.add(M.at[i][k], k % 2 == 0 ? y[i] + y[i + 1] : y[i] - y[i + 1]);
    x[k] = sum.value;
  }
}

// points = M patch Mᵀ.
template <const auto& M, int Points = M.kPoints, int Columns = M.kColumns>
void spread(const Patch& given, int64_t channels, float* points, int64_t stride) {
  const Patch patch = given;
  for_vectors(channels, [&](int64_t c, int64_t n) HEDDLE_INLINE {
    Vector half[Columns][Points];
    Vector line[Columns];
    Vector out[Points];
    for (int y = 0; y < Columns; ++y) {
      const bool row_exists = y >= patch.top && y < patch.bottom;
      const int64_t start = patch.origin + y * patch.row + c;
      HEDDLE_UNROLL for (int x = 0; x < Columns; ++x) {
        line[x] = row_exists && x >= patch.left && x < patch.right ? load(patch.data + (start + x * patch.column), n)
                                                                   : splat(0);
      }
      apply<M>(line, half[y]);
    }
    for (int j = 0; j < Points; ++j) {
      HEDDLE_UNROLL for (int y = 0; y < Columns; ++y) line[y] = half[y][j];
      apply<M>(line, out);
      HEDDLE_UNROLL for (int i = 0; i < Points; ++i) store(out[i], points + (j * Points + i) * stride + c);
    }
  });
}

// patch = Mᵀ points M + bias. The patch's top and left are 0.
template <const auto& M, int Points = M.kPoints, int Columns = M.kColumns>
void collect(const float* points, int64_t stride, int64_t channels, const float* bias, const Patch& given) {
  const Patch patch = given;
  for_vectors(channels, [&](int64_t c, int64_t n) HEDDLE_INLINE {
    Vector half[Points][Columns];
    Vector line[Points];
    Vector out[Columns];
    for (int j = 0; j < Points; ++j) {
      HEDDLE_UNROLL for (int i = 0; i < Points; ++i) line[i] = load(points + (j * Points + i) * stride + c);
      apply_transposed<M>(line, half[j]);
    }
    const Vector shift = bias != nullptr ? load(bias + c, n) : splat(0);
    for (int y = 0; y < patch.bottom; ++y) {
      HEDDLE_UNROLL for (int j = 0; j < Points; ++j) line[j] = half[j][y];
      apply_transposed<M>(line, out);
      HEDDLE_UNROLL for (int x = 0; x < Columns; ++x) {
        if (x < patch.right)
          store(out[x] + shift, patch.data + (patch.origin + y * patch.row + x * patch.column + c), n);
      }
    }
  });
}

template <int R>
constexpr WinogradLoops kWinograd{spread<kB<R>>, spread<kG<R>>, spread<kA<R>>, collect<kA<R>>, collect<kG<R>>};

const WinogradLoops* loops(int64_t size) { return size == 3 ? &kWinograd<3> : &kWinograd<5>; }

}  // namespace
}  // namespace heddle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace heddle::cpu {

HWY_EXPORT(loops);
const WinogradLoops& winograd_loops(int64_t size) { return *HWY_DYNAMIC_DISPATCH(loops)(size); }

}  // namespace heddle::cpu
#endif
