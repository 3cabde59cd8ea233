// Each loop makes one row of a result, a vector of channels at a time.
#include <heddle/backends/cpu/simd/images.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "heddle/backends/cpu/simd/images.cpp"
#include <hwy/foreach_target.h>
// After foreach_target.h, which includes this file again for each instruction set.
#include <heddle/backends/cpu/simd/vector-inl.h>

HWY_BEFORE_NAMESPACE();
namespace heddle::cpu::HWY_NAMESPACE {
namespace {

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
  static constexpr ImageLoops kLoops{depthwise, pool, unpool};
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
