// Layer norm. A team keeps its row in registers. The row comes from one generated program and goes to another, so the
// residual sum, dropout and casts on either side cost no pass of their own.
#pragma once

#include "map.cuh"
#include "rows.cuh"

// A thread's place. A block has several teams, and those past the last row only keep the others company.
template <int Team, int Quads, bool Even>
struct Share {
  i64 row, rows, width;

  static DEVICE int column(int q) { return 4 * (q * Team + threadIdx.x % Team); }
  DEVICE i64 element(int q) const { return row * width + column(q); }
  DEVICE int count(int q) const { return row < rows ? quad_count<Even, int>(column(q), width) : 0; }

  DEVICE void load(Quad<float> (&quads)[Quads], const float* from) const {
    UNROLL for (int q = 0; q < Quads; ++q) quads[q] = load_quad<Even>(from + column(q), count(q));
  }
  template <class Program, class Source>
  DEVICE void load(Program (&programs)[Quads], const Source& p) const {
    UNROLL for (int q = 0; q < Quads; ++q) programs[q].load(p, element(q), count(q));
  }
  template <class Program, class Source>
  DEVICE void run(Program (&programs)[Quads], const Source& p, float (&values)[Quads][4]) const {
    UNROLL for (int q = 0; q < Quads; ++q) {
      if (count(q) > 0) programs[q].run(p, element(q), count(q), values[q]);
    }
  }
  // Calls body(q, k) for each element that exists.
  template <class Body>
  DEVICE void each(const Body& body) const {
    UNROLL for (int q = 0; q < Quads; ++q) {
      UNROLL for (int k = 0; k < 4; ++k) {
        if (k < count(q)) body(q, k);
      }
    }
  }
};

template <int Team, int Quads, int Teams, bool Even, class Before, class After, class Source>
DEVICE void layer_norm(const Source& p, const float* weight, const float* bias, float* stats, i64 rows, i64 width,
                       float eps) {
  const Share<Team, Quads, Even> own{i64{blockIdx.x} * Teams + threadIdx.x / Team, rows, width};
  Before before[Quads];
  After after[Quads];
  Quad<float> weights[Quads], biases[Quads];
  own.load(before, p);
  own.load(after, p);
  own.load(weights, weight);
  own.load(biases, bias);
  float x[Quads][4] = {};
  own.run(before, p, x);

  // The differences from a first guess make the mean exact for a constant row, and lose nothing to a large offset.
  const float share = 1.0F / width;
  float guess[1] = {};
  own.each([&](int q, int k) { guess[0] += x[q][k] * share; });
  sum_team<Team>(guess);
  float sums[2] = {};
  own.each([&](int q, int k) {
    sums[0] += x[q][k] - guess[0];
    sums[1] += (x[q][k] - guess[0]) * (x[q][k] - guess[0]);
  });
  sum_team<Team>(sums);
  const float error = sums[0] / width;
  const float mean = guess[0] + error;
  const float inverse_std = rsqrt(maximum(sums[1] * share - error * error, 0.0F) + eps);
  own.each([&](int q, int k) { x[q][k] = (x[q][k] - mean) * inverse_std * weights[q][k] + biases[q][k]; });
  own.run(after, p, x);
  if (own.row >= rows || threadIdx.x % Team != 0) return;
  stats[2 * own.row] = mean;
  stats[2 * own.row + 1] = inverse_std;
}

// With u the normalised x and g = dy weight: dx = (g - mean(g) - u mean(g u)) / deviation.
// A block takes many rows, and leaves its part of the weights' gradients in `partial`, as (blocks, 2, width).
template <int Team, int Quads, int Teams, bool Even, class Before, class After, class Source>
DEVICE void layer_norm_gradient(const Source& p, const float* x, const float* weight, const float* stats,
                                float* partial, i64 rows, i64 width, i64 blocks) {
  const float share = 1.0F / width;
  float totals[2][Quads][4] = {};
  for (i64 first = i64{blockIdx.x} * Teams; first < rows; first += blocks * Teams) {
    const Share<Team, Quads, Even> own{first + threadIdx.x / Team, rows, width};
    Before before[Quads];
    After after[Quads];
    Quad<float> u[Quads], weights[Quads];
    own.load(before, p);
    own.load(u, x + own.row * width);
    own.load(after, p);
    own.load(weights, weight);
    const float mean = stats[2 * minimum(own.row, rows - 1)];
    const float inverse_std = stats[2 * minimum(own.row, rows - 1) + 1];
    float g[Quads][4] = {};
    own.run(before, p, g);
    float sums[2] = {};
    own.each([&](int q, int k) {
      u[q].at[k] = (u[q][k] - mean) * inverse_std;
      totals[0][q][k] += g[q][k] * u[q][k];
      totals[1][q][k] += g[q][k];
      g[q][k] *= weights[q][k];
      sums[0] += g[q][k];
      sums[1] += g[q][k] * u[q][k];
    });
    sum_team<Team>(sums);
    const float offset = sums[0] * share;
    const float tilt = sums[1] * share;
    own.each([&](int q, int k) { g[q][k] = (g[q][k] - offset - u[q][k] * tilt) * inverse_std; });
    own.run(after, p, g);
  }

  __shared__ float teams[Teams][4 * Quads * Team];
  UNROLL for (int side = 0; side < 2; ++side) {
    __syncthreads();
    UNROLL for (int q = 0; q < Quads; ++q) {
      UNROLL for (int k = 0; k < 4; ++k) teams[threadIdx.x / Team][Share<Team, Quads, Even>::column(q) + k] =
          totals[side][q][k];
    }
    __syncthreads();
    for (int column = threadIdx.x; column < width; column += Teams * Team) {
      float total = 0;
      UNROLL for (int team = 0; team < Teams; ++team) total += teams[team][column];
      partial[(2 * i64{blockIdx.x} + side) * width + column] = total;
    }
  }
}

// A block's 32 warps share the parts of 32 columns.
DEVICE void finish_layer_norm_gradient(const float* partial, float* dweight, float* dbias, i64 parts, i64 width) {
  const i64 i = i64{blockIdx.x} * 32 + threadIdx.x % 32;
  float sum = 0;
  _Pragma("unroll 8") for (i64 part = i < 2 * width ? threadIdx.x / 32 : parts; part < parts; part += 32) sum +=
      partial[part * 2 * width + i];
  __shared__ float sums[1024];
  sums[threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.x >= 32 || i >= 2 * width) return;
  for (int warp = 1; warp < 32; ++warp) sum += sums[32 * warp + threadIdx.x];
  (i < width ? dweight[i] : dbias[i - width]) = sum;
}
