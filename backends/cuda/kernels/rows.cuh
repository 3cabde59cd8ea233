// Softmax, cross-entropy and layer norm. A team takes one row: a warp if it is short, and a whole block if it is long.
// Each pass after the first finds the row in the cache.
#pragma once

#include "common.cuh"

template <int Team>
struct Row {
  i64 number;
  i64 width;

  DEVICE explicit Row(i64 width) : number(thread_number() / Team), width(width) {}
  DEVICE i64 start() const { return number * width; }
  DEVICE bool leads() const { return threadIdx.x % Team == 0; }

  template <class Body>
  DEVICE void each(const Body& body) const {
    _Pragma("unroll 4") for (i64 i = threadIdx.x % Team; i < width; i += Team) body(i);
  }

  // Every thread of the team gets the result.
  template <class Term, class Join>
  DEVICE float fold(float total, const Term& term, const Join& join) const {
    each([&](i64 i) { total = join(total, term(i)); });
    UNROLL for (int distance = 16; distance > 0; distance /= 2) total =
        join(total, __shfl_xor_sync(~0U, total, distance));
    if constexpr (Team > 32) {
      __shared__ float totals[Team / 32];
      __syncthreads();  // the last fold's readers have finished
      if (threadIdx.x % 32 == 0) totals[threadIdx.x / 32] = total;
      __syncthreads();
      total = totals[0];
      UNROLL for (int warp = 1; warp < Team / 32; ++warp) total = join(total, totals[warp]);
    }
    return total;
  }

  template <class Term>
  DEVICE float sum(const Term& term) const {
    return fold(0, term, [](float a, float b) { return a + b; });
  }
  DEVICE float largest(const float* x) const {
    return fold(
        -infinity(), [&](i64 i) { return x[i]; }, [](float a, float b) { return maximum(a, b); });
  }
};

template <int Team, bool Log>
DEVICE void softmax(const float* x, float* y, i64 rows, i64 width) {
  const Row<Team> row(width);
  if (row.number >= rows) return;
  x += row.start();
  y += row.start();
  const float top = row.largest(x);
  const float total = row.sum([&](i64 i) { return exp(x[i] - top); });
  const float log_total = log(total);
  row.each([&](i64 i) { y[i] = Log ? (x[i] - top) - log_total : exp(x[i] - top) / total; });
}

template <int Team, bool Log>
DEVICE void softmax_gradient(const float* y, const float* dy, float* dx, i64 rows, i64 width) {
  const Row<Team> row(width);
  if (row.number >= rows) return;
  y += row.start();
  dy += row.start();
  const float total = row.sum([&](i64 i) { return Log ? dy[i] : dy[i] * y[i]; });
  row.each([&](i64 i) { dx[row.start() + i] = Log ? dy[i] - exp(y[i]) * total : y[i] * (dy[i] - total); });
}

// A row's loss is -(1 - smoothing) log p[target] - smoothing mean(log p).
template <int Team, bool Logits>
DEVICE void class_losses(const Checks& checks, const float* x, const i64* targets, float* losses, float* stats,
                         i64 rows, i64 width, i64 ignored, float smoothing) {
  const Row<Team> row(width);
  if (row.number >= rows) return;
  x += row.start();
  const i64 target = targets[row.number];
  float top = 0;
  float log_total = 0;
  float loss = 0;
  if (target != ignored) {
    if (Logits) {
      top = row.largest(x);
      log_total = log(row.sum([&](i64 i) { return exp(x[i] - top); }));
    }
    loss = log_total - (x[checks.index(target, width)] - top);
    if (smoothing > 0)
      loss = (1 - smoothing) * loss + smoothing * (log_total - row.sum([&](i64 i) { return x[i] - top; }) / width);
  }
  if (!row.leads()) return;
  losses[row.number] = loss;
  stats[2 * row.number] = top;
  stats[2 * row.number + 1] = log_total;
}

// One block, whose row is the list of losses.
template <int Team>
DEVICE void total_loss(const float* losses, const i64* targets, float* loss, float* divisor, i64 rows, i64 ignored,
                       bool summed, bool average) {
  const Row<Team> all(rows);
  const float count = average ? maximum(all.sum([&](i64 i) { return targets[i] != ignored ? 1.0F : 0.0F; }), 1.0F) : 1;
  const float total = summed ? all.sum([&](i64 i) { return losses[i]; }) : 0;
  if (all.leads()) *divisor = count;
  if (all.leads() && summed) *loss = total / count;
}

template <int Team, bool Logits>
DEVICE void class_loss_gradient(const Checks& checks, const float* x, const i64* targets, const float* stats,
                                const float* divisor, const float* upstream, float* dx, i64 rows, i64 width,
                                i64 ignored, bool summed, float smoothing) {
  const Row<Team> row(width);
  if (row.number >= rows) return;
  const bool counted = targets[row.number] != ignored;
  const i64 target = counted ? checks.index(targets[row.number], width) : -1;
  const float scale = upstream[summed ? 0 : row.number] / *divisor;
  const float top = stats[2 * row.number];
  const float log_total = stats[2 * row.number + 1];
  row.each([&](i64 i) {
    const float p = Logits ? exp((x[row.start() + i] - top) - log_total) : 0;
    dx[row.start() + i] = counted ? scale * (p - smoothing / width - (i == target ? 1 - smoothing : 0)) : 0;
  });
}

template <int Team>
DEVICE void layer_norm(const float* x, const float* weight, const float* bias, float* y, float* stats, i64 rows,
                       i64 width, float eps) {
  const Row<Team> row(width);
  if (row.number >= rows) return;
  x += row.start();
  // The mean of the differences from x[0] is exact for a constant row, and loses nothing to a large offset.
  const float mean = x[0] + row.sum([&](i64 i) { return x[i] - x[0]; }) / width;
  const float inverse_std = 1 / sqrt(row.sum([&](i64 i) { return (x[i] - mean) * (x[i] - mean); }) / width + eps);
  row.each([&](i64 i) { y[row.start() + i] = (x[i] - mean) * inverse_std * weight[i] + bias[i]; });
  if (!row.leads()) return;
  stats[2 * row.number] = mean;
  stats[2 * row.number + 1] = inverse_std;
}

// With u the normalised x and g = dy weight: dx = (g - mean(g) - u mean(g u)) / deviation.
template <int Team>
DEVICE void layer_norm_gradient(const float* x, const float* weight, const float* stats, const float* dy, float* dx,
                                i64 rows, i64 width) {
  const Row<Team> row(width);
  if (row.number >= rows) return;
  const float mean = stats[2 * row.number];
  const float inverse_std = stats[2 * row.number + 1];
  const auto u = [&](i64 i) { return (x[row.start() + i] - mean) * inverse_std; };
  const auto g = [&](i64 i) { return dy[row.start() + i] * weight[i]; };
  const float offset = row.sum(g) / width;
  const float tilt = row.sum([&](i64 i) { return g(i) * u(i); }) / width;
  row.each([&](i64 i) { dx[row.start() + i] = (g(i) - offset - u(i) * tilt) * inverse_std; });
}

// A thread sums one column over every `bands`-th row.
DEVICE void layer_norm_band_sums(const float* x, const float* stats, const float* dy, float* dweight, float* dbias,
                                 i64 rows, i64 width, i64 bands) {
  const i64 band = blockIdx.x % bands;
  const i64 column = blockIdx.x / bands * blockDim.x + threadIdx.x;
  if (column >= width) return;
  float weighted = 0;
  float plain = 0;
  for (i64 row = band; row < rows; row += bands) {
    const i64 i = row * width + column;
    weighted += dy[i] * (x[i] - stats[2 * row]) * stats[2 * row + 1];
    plain += dy[i];
  }
  dweight[band * width + column] = weighted;
  dbias[band * width + column] = plain;
}
