// A block's tile of a matrix product whose operands are computed on the fly: 64 rows by 32 or 64 columns, in steps of
// 32 of the depth. Each of four warps owns 16 rows. The next step's operands are fetched into registers while this
// step's are multiplied from shared memory.
#pragma once

#include "common.cuh"

// The only lines that need tensor cores. Lane 4g + t holds these elements (PTX ISA, "Matrix Fragments for mma"):
//   tf32, 16×8×8:   a = A[g][t], A[g+8][t], A[g][t+4], A[g+8][t+4];  b = B[t][g], B[t+4][g]
//   bf16, 16×8×16:  the same with pairs (2t, 2t+1) in place of t, and (2t+8, 2t+9) in place of t+4
//   both:           c = C[g][2t], C[g][2t+1], C[g+8][2t], C[g+8][2t+1]
#ifndef HEDDLE_HOST_SHIM
#define HEDDLE_MMA(instruction)                                                               \
  asm volatile(instruction " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                               \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
DEVICE void mma_tf32(float (&c)[4], const u32 (&a)[4], const u32 (&b)[2]) {
  HEDDLE_MMA("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32");
}
DEVICE void mma_bf16(float (&c)[4], const u32 (&a)[4], const u32 (&b)[2]) {
  HEDDLE_MMA("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32");
}
DEVICE u32 to_tf32(float x) {
  u32 rounded;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x));
  return rounded;
}
#endif

enum class Math { exact, tf32, bf16 };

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

// Elements [column, column + 4) of a row of a matrix.
template <class T>
DEVICE void fetch_dense(const T* matrix, i64 pitch, i64 row, i64 rows, int column, int columns, float (&values)[4]) {
  const int count = row < rows ? maximum(minimum(columns - column, 4), 0) : 0;
  load_quad(matrix + (count == 0 ? 0 : row * pitch + column), 1, count, values);
}

// A thread's part of a tile. It has two rows, and shares each with three neighbouring lanes.
template <int Columns>
struct Sums {
  float at[Columns / 8][4] = {};

  static DEVICE int row(int half) { return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + 8 * half; }

  // Calls body(which of the two rows, column, sum), with the same element of each of `others` after those.
  template <class Body, class... Others>
  DEVICE void each(const Body& body, Others&... others) {
    UNROLL for (int n = 0; n < Columns / 8; ++n) {
      UNROLL for (int i = 0; i < 4; ++i) body(i / 2, 8 * n + threadIdx.x % 4 * 2 + i % 2, at[n][i], others.at[n][i]...);
    }
  }
};

// Every product in a kernel stages its operands here.
DEVICE Quad<float>* staging_memory() {
  __shared__ Quad<float> memory[2 * sizeof(Slab<kTileRows, true>) / 16];
  return memory;
}

// Adds a(row, k) b(column, k) for k in [first, last). All of the block's threads call it together.
// fetch(k, quad, line, along, values) gets a thread's quad of the step that starts at depth k, with 0 past the edges.
template <Math How, bool AlongDepth, int Columns, class FetchA, class FetchB>
DEVICE void multiply_tile(Sums<Columns>& tile, i64 first, i64 last, const FetchA& fetch_a, const FetchB& fetch_b) {
  using A = Slab<kTileRows, AlongDepth>;
  using B = Slab<Columns, AlongDepth>;
  static_assert(sizeof(A) + sizeof(B) <= 2 * sizeof(Slab<kTileRows, true>));
  A& a = *reinterpret_cast<A*>(staging_memory());
  B& b = *reinterpret_cast<B*>(&a + 1);
  float next_a[A::kQuads][4];
  float next_b[B::kQuads][4];
  const auto fetch = [&](i64 k) {
    UNROLL for (int q = 0; q < A::kQuads; ++q) fetch_a(k, q, A::line(q), A::along(), next_a[q]);
    UNROLL for (int q = 0; q < B::kQuads; ++q) fetch_b(k, q, B::line(q), B::along(), next_b[q]);
  };

  const int g = threadIdx.x % 32 / 4;
  const int t = threadIdx.x % 4;
  const int row = tile.row(0);
  auto& sums = tile.at;
  fetch(first);
  for (i64 start = first; start < last; start += kTileDepth) {
    __syncthreads();
    a.put(next_a);
    b.put(next_b);
    __syncthreads();
    if (start + kTileDepth < last) fetch(start + kTileDepth);

    if constexpr (How == Math::exact) {
      _Pragma("unroll 8") for (int k = 0; k < kTileDepth; ++k) {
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
