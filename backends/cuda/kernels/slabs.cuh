// A block's product of operands that lie in shared memory as floats, 64×64 of each at a time, in any precision.
// Each of four warps owns 16 rows of the result.
#pragma once

#include "common.cuh"

constexpr int kTileThreads = 128;

// A thread's part of 64 rows. It has two rows, and shares each with three neighbouring lanes.
template <int Columns>
struct Sums {
  float at[Columns / 8][4];

  static DEVICE int row(int half) { return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + 8 * half; }
  static DEVICE int column(int n) { return 8 * n + threadIdx.x % 4 * 2; }

  DEVICE void clear() {
    each([](int, int, float& sum) { sum = 0; });
  }

  // Calls body(which of the two rows, column, sum), with the same element of each of `others` after those.
  template <class Body, class... Others>
  DEVICE void each(const Body& body, Others&... others) {
    UNROLL for (int n = 0; n < Columns / 8; ++n) each_in(n, body, *this, others...);
  }

  // The same, but a `Long` body stays in a loop, or it would take many seconds to compile. A loop cannot index
  // registers, so that works on copies.
  template <bool Long, class Body, class... Others>
  DEVICE void each_looped(const Body& body, Others&... others) {
    if constexpr (Long)
      loop<Others...>(body, others..., *this, others...);
    else
      each(body, others...);
  }

 private:
  template <class Body, class... All>
  static DEVICE void each_in(int n, const Body& body, All&... all) {
    UNROLL for (int i = 0; i < 4; ++i) body(i / 2, column(n) + i % 2, all.at[n][i]...);
  }

  template <class... Others, class Body>
  DEVICE void loop(const Body& body, Others&... others, Sums copy, Others... copies) {
    _Pragma("unroll 1") for (int n = 0; n < Columns / 8; ++n) each_in(n, body, copy, copies...);
    *this = copy;
    ((others = copies), ...);
  }
};

// Over the four lanes that share a row.
DEVICE float sum_of_row(float part) {
  UNROLL for (int distance = 1; distance <= 2; ++distance) part += __shfl_xor_sync(~0U, part, distance);
  return part;
}

// The padding keeps the lanes of a fragment in different banks.
struct alignas(16) Slab {
  float rows[64][68];

  // An operand that is `Across` has its depth across the rows, and not along them.
  template <bool Across>
  DEVICE float at(int row, int k) const {
    return Across ? rows[k][row] : rows[row][k];
  }
};

// Every product in a kernel uses these two.
DEVICE Slab& slab(int side) {
  __shared__ Slab both[2];
  return both[side];
}

// Adds a(row, k) b(column, k) for k below `depth`, up to a multiple of 8. Values of bf16 are exact in tf32, and one of
// f32 is the sum of two of tf32, so three products are as good as an exact one (Ootomo and Yokota, 2022).
template <Math How, bool AcrossA, bool AcrossB, int Columns>
DEVICE void multiply_slabs(Sums<Columns>& sums, int depth) {
  constexpr bool kPlain = How == Math::exact && !kQuickTf32;
  const auto a = [&](int half, int k) { return slab(0).at<AcrossA>(sums.row(half), k); };
  const auto b = [&](int column, int k) { return slab(1).at<AcrossB>(column, k); };
  const auto rest = [](float x) { return __float_as_uint(x - __uint_as_float(to_tf32(x))); };
  _Pragma("unroll 1") for (int k = 0; k < depth; k += kPlain ? 4 : 8) {
    if constexpr (kPlain) {
      sums.each([&](int half, int column, float& sum) {
        UNROLL for (int i = 0; i < 4; ++i) sum += a(half, k + i) * b(column, k + i);
      });
    } else {
      const int own = k + threadIdx.x % 4;
      const float x[4] = {a(0, own), a(1, own), a(0, own + 4), a(1, own + 4)};
      const u32 left[4] = {to_tf32(x[0]), to_tf32(x[1]), to_tf32(x[2]), to_tf32(x[3])};
      UNROLL for (int n = 0; n < Columns / 8; ++n) {
        const int column = 8 * n + threadIdx.x % 32 / 4;
        const float y[2] = {b(column, own), b(column, own + 4)};
        if constexpr (How == Math::exact) {
          // Their additions round towards 0, which would add up over a long sum.
          float part[4] = {};
          mma_tf32(part, {rest(x[0]), rest(x[1]), rest(x[2]), rest(x[3])}, {to_tf32(y[0]), to_tf32(y[1])});
          mma_tf32(part, left, {rest(y[0]), rest(y[1])});
          mma_tf32(part, left, {to_tf32(y[0]), to_tf32(y[1])});
          UNROLL for (int i = 0; i < 4; ++i) sums.at[n][i] += part[i];
        } else {
          mma_tf32(sums.at[n], left, {to_tf32(y[0]), to_tf32(y[1])});
        }
      }
    }
  }
}
