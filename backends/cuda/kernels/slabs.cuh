// A block's tile of a product whose operands are read from global memory, in any precision: 64 rows by 32 or 64
// columns, in steps of 32 of the depth. Each of four warps owns 16 rows. The next step's operands are fetched into
// registers while this step's are multiplied from shared memory.
#pragma once

#include "common.cuh"

constexpr int kTileRows = 64;
constexpr int kTileDepth = 32;
constexpr int kTileThreads = 128;

// One operand's part of a step. Threads fetch four elements that are neighbours in memory: along the depth, or along
// the rows. The padding keeps the lanes of a fragment in different banks.
template <int Rows, bool AlongDepth>
struct Slab {
  static constexpr int kQuads = Rows * kTileDepth / 4 / kTileThreads;  // for each thread
  static constexpr int kLength = AlongDepth ? kTileDepth : Rows;
  static constexpr int kPitch = kLength + (AlongDepth ? 4 : 8);

  // Where a thread's quad lies: in which line, and how far along it.
  static DEVICE int line(int quad) { return (threadIdx.x + quad * kTileThreads) / (kLength / 4); }
  static DEVICE int along() { return threadIdx.x % (kLength / 4) * 4; }

  DEVICE void put(const float (&quads)[kQuads][4]) {
    UNROLL for (int q = 0; q < kQuads; ++q) {
      *reinterpret_cast<Quad<float>*>(&data[line(q) * kPitch + along()]) = {
          {quads[q][0], quads[q][1], quads[q][2], quads[q][3]}};
    }
  }
  DEVICE float at(int row, int k) const { return data[AlongDepth ? row * kPitch + k : k * kPitch + row]; }

  // Register `half` of a fragment that starts at depth k. Values of bf16 are exact in the upper half of a float.
  template <Math How>
  DEVICE u32 fragment(int row, int k, int half) const {
    const int t = threadIdx.x % 4;
    if constexpr (How == Math::tf32) return to_tf32(at(row, k + t + 4 * half));
    k += 2 * t + 8 * half;
    return __float_as_uint(at(row, k)) >> 16 | (__float_as_uint(at(row, k + 1)) & 0xFFFF0000U);
  }

  alignas(16) float data[(AlongDepth ? Rows : kTileDepth) * kPitch];
};

// A thread's part of a tile. It has two rows, and shares each with three neighbouring lanes.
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
    UNROLL for (int n = 0; n < Columns / 8; ++n) {
      UNROLL for (int i = 0; i < 4; ++i) body(i / 2, column(n) + i % 2, at[n][i], others.at[n][i]...);
    }
  }
};

// Every product in a kernel stages its operands here.
DEVICE Quad<float>* staging_memory() {
  __shared__ Quad<float> memory[2 * sizeof(Slab<kTileRows, true>) / 16];
  return memory;
}

// Adds a(row, k) b(column, k) for k in [first, last). All of the block's threads call it together.
// fetch(k, line, along, values) gets a thread's quad of the step that starts at depth k, with 0 past the edges.
template <Math How, bool AlongDepth, int Columns, class FetchA, class FetchB>
DEVICE void multiply_tile(Sums<Columns>& tile, int first, int last, const FetchA& fetch_a, const FetchB& fetch_b) {
  using A = Slab<kTileRows, AlongDepth>;
  using B = Slab<Columns, AlongDepth>;
  static_assert(sizeof(A) + sizeof(B) <= 2 * sizeof(Slab<kTileRows, true>));
  A& a = *reinterpret_cast<A*>(staging_memory());
  B& b = *reinterpret_cast<B*>(&a + 1);
  float next_a[A::kQuads][4];
  float next_b[B::kQuads][4];
  const auto fetch = [&](int k) {
    UNROLL for (int q = 0; q < A::kQuads; ++q) fetch_a(k, A::line(q), A::along(), next_a[q]);
    UNROLL for (int q = 0; q < B::kQuads; ++q) fetch_b(k, B::line(q), B::along(), next_b[q]);
  };

  const int g = threadIdx.x % 32 / 4;
  const int t = threadIdx.x % 4;
  const int row = tile.row(0);
  auto& sums = tile.at;
  fetch(first);
  _Pragma("unroll 1") for (int start = first; start < last; start += kTileDepth) {
    __syncthreads();
    a.put(next_a);
    b.put(next_b);
    __syncthreads();
    if (start + kTileDepth < last) fetch(start + kTileDepth);

    if constexpr (How == Math::exact) {
      _Pragma("unroll 4") for (int k = 0; k < kTileDepth; ++k) {
        UNROLL for (int n = 0; n < Columns / 8; ++n) {
          UNROLL for (int i = 0; i < 4; ++i) sums[n][i] += a.at(row + i / 2 * 8, k) * b.at(8 * n + 2 * t + i % 2, k);
        }
      }
    } else {
      UNROLL for (int k = 0; k < kTileDepth; k += How == Math::tf32 ? 8 : 16) {
        u32 left[4];
        UNROLL for (int i = 0; i < 4; ++i) left[i] = a.template fragment<How>(row + i % 2 * 8, k, i / 2);
        UNROLL for (int n = 0; n < Columns / 8; ++n) {
          const u32 right[2] = {b.template fragment<How>(8 * n + g, k, 0), b.template fragment<How>(8 * n + g, k, 1)};
          if constexpr (How == Math::tf32)
            mma_tf32(sums[n], left, right);
          else
            mma_bf16(sums[n], left, right);
        }
      }
    }
  }
}
