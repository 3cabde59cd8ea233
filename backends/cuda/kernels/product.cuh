// Products whose operands are computed on the fly, or that are too small for a library to do well. A warp sums a tile
// of 32×32 straight from the cache, with no barrier, and `Split` warps share a tile's depth when tiles are few.
//
// The order of rows and of the depth within a tile is free, so lane 4g + t takes whole patches of 4×4: rows 4g to
// 4g + 3 of each operand, and depths 4t to 4t + 3 of a step. It ends up with columns 8t to 8t + 7 of its rows.
#pragma once

#include "map.cuh"

template <bool AlongDepth, class T>
struct Patch {
  Quad<T> quads[4];
  DEVICE float at(int row, int k) const { return AlongDepth ? quads[row][k] : quads[k][row]; }
  DEVICE u32 bits(int row, int k) const { return __float_as_uint(at(row, k)); }
  DEVICE u32 pair(int row, int k) const { return bits(row, k) >> 16 | (bits(row, k + 1) & 0xFFFF0000U); }

  template <Math How>
  DEVICE Patch rounded() const {
    Patch result = *this;
    if constexpr (How == Math::tf32) {
      UNROLL for (int i = 0; i < 16; ++i) result.quads[i / 4].put(i % 4, __uint_as_float(to_tf32(quads[i / 4][i % 4])));
    }
    return result;
  }
};

// An operand is a function from a row to a function from a depth to the patch that starts there, with 0 past the edges.
// This is the plain one, from row `top` on. Its neighbours in memory lie along the depth, or along the rows.
template <bool AlongDepth, bool Even, class T>
DEVICE auto matrix_operand(const T* data, i64 pitch, i64 top, i64 rows, int depth) {
  return [=](int row) {
    const T* first = data + (AlongDepth ? (top + row) * pitch : top + row);
    const int count = quad_count<(Even && !AlongDepth)>(top + row, rows);
    return [=](int k) {
      const int deep = quad_count<(Even && AlongDepth)>(k, depth);
      Patch<AlongDepth, T> patch;
      UNROLL for (int i = 0; i < 4; ++i) patch.quads[i] =
          AlongDepth ? load_quad<Even>(first + i * pitch + k, i < count ? deep : 0)
                     : load_quad<Even>(first + (k + i) * pitch, i < deep ? count : 0);
      return patch;
    };
  };
}

template <int Split>
constexpr int kProductWarps = Split < 4 ? 4 : Split;  // in a block

template <int Split>
DEVICE i64 tile_number() {
  return thread_number() / (32 * Split);
}

// Calls finish(row, column, values) for each quad of a bᵀ. All of the block's threads call it together.
template <Math How, int Split, class A, class B, class Finish>
DEVICE void multiply(const A& operand_a, const B& operand_b, int depth, const Finish& finish) {
  constexpr bool kExact = How == Math::exact;  // then a lane reads all that its own sums need
  constexpr int kStep = kExact ? 4 : 16;
  const int warp = threadIdx.x / 32;
  const int g = threadIdx.x % 32 / 4;
  const int t = threadIdx.x % 4;
  const auto fetch_a = operand_a(4 * g);
  const auto fetch_b = operand_b(kExact ? 8 * t : 4 * g);
  const auto fetch_more_b = operand_b(8 * t + 4);

  float sums[2][4][4] = {};
  decltype(fetch_a(0)) a{}, next_a{};
  decltype(fetch_b(0)) b[2] = {}, next_b[2] = {};
  // Each round fetches one step and multiplies the one before it.
  _Pragma("unroll 1") for (int start = warp % Split * kStep; start < depth + Split * kStep; start += Split * kStep) {
    if (start < depth) {
      next_a = fetch_a(kExact ? start : start + 4 * t);
      next_b[0] = fetch_b(kExact ? start : start + 4 * t);
      if (kExact) next_b[1] = fetch_more_b(start);
    }
    UNROLL for (int i = 0; i < 8; ++i) {
      if (start < Split * kStep) break;
      const int row = i / 4 * 2;
      const int n = i % 4;
      float(&c)[4] = sums[i / 4][n];
      if constexpr (kExact) {
        UNROLL for (int j = 0; j < 16; ++j) c[j % 4] += a.at(row + j / 2 % 2, j / 4) * b[j % 2].at(n, j / 4);
      } else if constexpr (How == Math::tf32) {
        UNROLL for (int k = 0; k < 4; k += 2)
            mma_tf32(c, {a.bits(row, k), a.bits(row + 1, k), a.bits(row, k + 1), a.bits(row + 1, k + 1)},
                     {b[0].bits(n, k), b[0].bits(n, k + 1)});
      } else {
        mma_bf16(c, {a.pair(row, 0), a.pair(row + 1, 0), a.pair(row, 2), a.pair(row + 1, 2)},
                 {b[0].pair(n, 0), b[0].pair(n, 2)});
      }
    }
    a = next_a.template rounded<How>();
    b[0] = next_b[0].template rounded<How>();
    b[1] = next_b[1];
  }

  __shared__ Quad<float> tiles[kProductWarps<Split>][32][9];
  UNROLL for (int i = 0; i < 8; ++i) {
    const auto& four = sums[i / 4];
    tiles[warp][4 * g + i / 2][2 * t + i % 2] = {{four[0][i % 4], four[1][i % 4], four[2][i % 4], four[3][i % 4]}};
  }
  __syncthreads();
  _Pragma("unroll 1") for (int quad = threadIdx.x % (32 * Split); quad < 256; quad += 32 * Split) {
    float values[4] = {};
    UNROLL for (int part = 0; part < Split; ++part) {
      const Quad<float> own = tiles[warp / Split * Split + part][quad / 8][quad % 8];
      UNROLL for (int k = 0; k < 4; ++k) values[k] += own[k];
    }
    finish(quad / 8, quad % 8 * 4, values);
  }
}

// (rows, depth) by (depth, columns), plus a bias, through any program.
template <Math How, int Split, bool DenseA, bool DenseB, bool EvenA, bool EvenB, class Program, class Source, class T>
DEVICE void small_product(const Source& p, const T* a, i64 a_pitch, const T* b, i64 b_pitch, const T* bias, bool biased,
                          i64 rows, i64 columns, i64 depth, const Divisor& across) {
  i64 down = tile_number<Split>();
  const i64 left = 32 * across.take_from(down);
  const i64 top = 32 * down;
  multiply<How, Split>(matrix_operand<DenseA, EvenA>(a, a_pitch, top, rows, depth),
                       matrix_operand<!DenseB, EvenB>(b, b_pitch, left, columns, depth), depth,
                       [&](int row, int column, float(&values)[4]) {
                         const int count = top + row < rows ? quad_count<Program::kEven>(left + column, columns) : 0;
                         if (count == 0) return;
                         const i64 i = (top + row) * columns + left + column;
                         Program program;
                         program.load(p, i, count);
                         const Quad<T> added = load_quad(bias + left + column, biased ? count : 0);
                         UNROLL for (int k = 0; k < 4; ++k) values[k] += added[k];
                         program.run(p, i, count, values);
                       });
}
