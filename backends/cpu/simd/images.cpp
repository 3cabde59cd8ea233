// Winograd's F(4, r) (Lavin and Gray, 2016): y = Aᵀ [(G g) ⊙ (Bᵀ d)], where A and G evaluate polynomials at r + 3
// points and Bᵀ interpolates. The matrices are worked out from those points when this file is compiled.
#include <heddle/backends/cpu/simd/images.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "heddle/backends/cpu/simd/images.cpp"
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

// The nine weights stay in registers. Each column of three pixels is loaded once, and adds to the three sums under way.
void depthwise(const Images& in, int64_t row, const float* x, const float* taps, int64_t tap_step, const float* bias,
               float* y) {
  static constexpr float kZeros[kLanes] = {};
  const int64_t pixel = in.channels;
  const int64_t line = in.width * pixel;
  const int64_t steps[] = {row > 0 ? pixel : 0, pixel, row + 1 < in.height ? pixel : 0};
  for_vectors(in.channels, [&](int64_t c, int64_t n) HEDDLE_INLINE {
    Vector weights[9];
    HEDDLE_UNROLL for (int k = 0; k < 9; ++k) weights[k] = load(taps + k * tap_step + c, n);
    const float* from[3];
    HEDDLE_UNROLL for (int k = 0; k < 3; ++k) from[k] = steps[k] != 0 ? x + (k - 1) * line + c : kZeros;
    const Vector start = bias != nullptr ? load(bias + c, n) : splat(0);
    Vector sums[] = {start, start, start};
    for (int64_t at = c; at < line; at += pixel) {
      HEDDLE_UNROLL for (int k = 0; k < 3; ++k) {
        const Vector value = load(std::exchange(from[k], from[k] + steps[k]), n);
        HEDDLE_UNROLL for (int j = 0; j < 3; ++j) sums[j] = hn::MulAdd(value, weights[3 * k + j], sums[j]);
      }
      if (at > c) store(sums[2], y + at - pixel, n);
      sums[2] = sums[1];
      sums[1] = sums[0];
      sums[0] = start;
    }
    store(sums[2], y + line - pixel + c, n);
  });
}

// The taps of one place of a window that fall inside the image.
class Taps {
 public:
  HWY_INLINE Taps(const kind::Window& window, const Images& in, int64_t row, int64_t column)
      : across_(window.size[1]), steps_{window.dilation[0] * in.width * in.channels, window.dilation[1] * in.channels} {
    const int64_t starts[] = {row * window.stride[0] - window.padding[0],
                              column * window.stride[1] - window.padding[1]};
    const int64_t sizes[] = {in.height, in.width};
    for (int axis = 0; axis < 2; ++axis) {
      first_[axis] = 0;
      last_[axis] = window.size[axis];
      while (starts[axis] + first_[axis] * window.dilation[axis] < 0) ++first_[axis];
      while (starts[axis] + (last_[axis] - 1) * window.dilation[axis] >= sizes[axis]) --last_[axis];
    }
    origin_ = (starts[0] * in.width + starts[1]) * in.channels;
  }

  // A tap's number, as the bits of an i32 in a vector of floats, so that one mask can select both it and a value.
  HWY_INLINE Vector number(int64_t y, int64_t x) const {
    return hn::BitCast(kFloats, hn::Set(hn::RebindToSigned<Floats>(), static_cast<std::int32_t>(y * across_ + x)));
  }
  HWY_INLINE Vector first_number() const { return number(first_[0], first_[1]); }

  // Calls body(offset in the image, number) for each.
  template <class Body>
  HWY_INLINE void each(const Body& body) const {
    for (int64_t y = first_[0]; y < last_[0]; ++y) {
      for (int64_t x = first_[1]; x < last_[1]; ++x) body(origin_ + y * steps_[0] + x * steps_[1], number(y, x));
    }
  }

 private:
  int64_t across_, steps_[2], first_[2], last_[2], origin_;
};

// Neighbouring places whose windows have the same taps. Several at once share the loop over those, and wait less.
template <int Places>
HWY_INLINE void pool_places(const Taps& taps, int64_t channels, int64_t apart, const float* x, float* y,
                            std::int32_t* winners) {
  for_vectors(channels, [&](int64_t c, int64_t n) HEDDLE_INLINE {
    Vector results[Places];
    Vector winner[Places];
    HEDDLE_UNROLL for (Vector& result : results) result = splat(winners != nullptr ? -INFINITY : 0);
    if (winners == nullptr) {
      taps.each([&](int64_t offset, Vector /*number*/) HEDDLE_INLINE {
        HEDDLE_UNROLL for (int k = 0; k < Places; ++k) results[k] += load(x + offset + k * apart + c, n);
      });
    } else {
      HEDDLE_UNROLL for (Vector& own : winner) own = taps.first_number();
      taps.each([&](int64_t offset, Vector number) HEDDLE_INLINE {
        HEDDLE_UNROLL for (int k = 0; k < Places; ++k) {
          const Vector value = load(x + offset + k * apart + c, n);
          const auto loses = hn::Or(hn::Le(value, results[k]), hn::IsNaN(results[k]));
          results[k] = hn::IfThenElse(loses, results[k], value);
          winner[k] = hn::IfThenElse(loses, winner[k], number);
        }
      });
      HEDDLE_UNROLL for (int k = 0; k < Places; ++k)
          store(winner[k], reinterpret_cast<float*>(winners + k * channels + c), n);
    }
    HEDDLE_UNROLL for (int k = 0; k < Places; ++k) store(results[k], y + k * channels + c, n);
  });
}

void pool(const kind::Window& window, const Images& in, const Images& out, int64_t row, const float* x, float* y,
          std::int32_t* winners) {
  constexpr int kPlaces = 4;
  const int64_t reach = (kPlaces - 1) * window.stride[1] + (window.size[1] - 1) * window.dilation[1];
  for (int64_t column = 0; column < out.width;) {
    const Taps taps(window, in, row, column);
    const int64_t at = (row * out.width + column) * out.channels;
    const int64_t left = column * window.stride[1] - window.padding[1];
    std::int32_t* own = winners != nullptr ? winners + at : nullptr;
    const bool inside = left >= 0 && left + reach < in.width && column + kPlaces <= out.width;
    if (inside)
      pool_places<kPlaces>(taps, in.channels, window.stride[1] * in.channels, x, y + at, own);
    else
      pool_places<1>(taps, in.channels, 0, x, y + at, own);
    column += inside ? kPlaces : 1;
  }
}

void unpool(const kind::Window& window, const Images& in, const Images& out, int64_t row, const float* dy,
            const std::int32_t* winners, float* dx) {
  const hn::RebindToSigned<Floats> integers;
  for (int64_t column = 0; column < out.width; ++column) {
    const Taps taps(window, in, row, column);
    const int64_t at = (row * out.width + column) * out.channels;
    for_vectors(in.channels, [&](int64_t c, int64_t n) HEDDLE_INLINE {
      const Vector gradient = load(dy + at + c, n);
      const auto winner = hn::BitCast(
          integers, winners != nullptr ? load(reinterpret_cast<const float*>(winners + at + c), n) : gradient);
      taps.each([&](int64_t offset, Vector number) HEDDLE_INLINE {
        const auto won = hn::RebindMask(kFloats, hn::Eq(winner, hn::BitCast(integers, number)));
        store(load(dx + offset + c, n) + (winners != nullptr ? hn::IfThenElseZero(won, gradient) : gradient),
              dx + offset + c, n);
      });
    });
  }
}

const ImageLoops* loops() {
  static constexpr ImageLoops kLoops{kWinograd<3>, kWinograd<5>, depthwise, pool, unpool};
  return &kLoops;
}

}  // namespace
}  // namespace heddle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace heddle::cpu {

HWY_EXPORT(loops);
const ImageLoops& image_loops() { return *HWY_DYNAMIC_DISPATCH(loops)(); }

}  // namespace heddle::cpu
#endif
