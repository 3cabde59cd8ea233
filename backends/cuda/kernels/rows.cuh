// Softmax and cross-entropy. A team takes one row: a warp if it is short, and a whole block if it is long.
#pragma once

#include "common.cuh"

// Joins one value from each thread of a team, which is a whole number of warps, and gives all of them the result.
// Where a team is more than a warp, all of the block's threads call it together.
template <int Team, int Count, class Join>
DEVICE void join_team(float (&values)[Count], const Join& join) {
  UNROLL for (int distance = 16; distance > 0; distance /= 2) {
    UNROLL for (float& value : values) value = join(value, __shfl_xor_sync(~0U, value, distance));
  }
  if constexpr (Team > 32) {
    __shared__ float warps[Count][32];
    const int first = threadIdx.x / Team * (Team / 32);
    __syncthreads();  // the last call's readers have finished
    UNROLL for (int n = 0; n < Count; ++n) {
      if (threadIdx.x % 32 == 0) warps[n][threadIdx.x / 32] = values[n];
    }
    __syncthreads();
    UNROLL for (int n = 0; n < Count; ++n) {
      values[n] = warps[n][first];
      UNROLL for (int warp = 1; warp < Team / 32; ++warp) values[n] = join(values[n], warps[n][first + warp]);
    }
  }
}

template <int Team, int Count>
DEVICE void sum_team(float (&values)[Count]) {
  join_team<Team>(values, [](float a, float b) { return a + b; });
}

template <class T>
DEVICE float exp_for(float x) {
  return kSame<T, bf16> ? coarse_exp(x) : exp(x);
}

template <int Team, bool Even = false>
struct Row {
  i64 number;
  i64 width;

  DEVICE explicit Row(i64 width) : number(thread_number() / Team), width(width) {}
  DEVICE i64 start() const { return number * width; }
  DEVICE bool leads() const { return threadIdx.x % Team == 0; }

  // Calls body(column, count, quad) for this thread's part of x, with several loads under way.
  template <class T, class Body>
  DEVICE void each(const T* x, const Body& body) const {
    constexpr int kQuads = Team == 32 ? 1 : 4;
    for (i64 first = threadIdx.x % Team * 4; first < width; first += 4 * kQuads * Team) {
      const auto column = [&](int q) { return first + 4 * q * Team; };
      Quad<T> quads[kQuads];
      UNROLL for (int q = 0; q < kQuads; ++q) quads[q] =
          load_quad<Even>(x + column(q), quad_count<Even>(column(q), width));
      UNROLL for (int q = 0; q < kQuads; ++q) {
        if (column(q) < width) body(column(q), quad_count<Even>(column(q), width), quads[q]);
      }
    }
  }

  // Of term(column, x[column]).
  template <class T, class Term>
  DEVICE float sum(const T* x, const Term& term) const {
    float total[1] = {};
    each(x, [&](i64 column, int count, const Quad<T>& quad) {
      UNROLL for (int k = 0; k < 4; ++k) total[0] += k < count ? term(column + k, quad[k]) : 0;
    });
    sum_team<Team>(total);
    return total[0];
  }

  // y[column] = value(column, x[column]).
  template <class T, class Value>
  DEVICE void write(T* y, const T* x, const Value& value) const {
    each(x, [&](i64 column, int count, const Quad<T>& quad) {
      float values[4];
      UNROLL for (int k = 0; k < 4; ++k) values[k] = k < count ? value(column + k, quad[k]) : 0;
      store_quad<Even>(y + column, count, values);
    });
  }

  // The maximum and the sum of exp(x - maximum), in one pass. A NaN shows in the sum.
  template <class T>
  DEVICE void exponentials(const T* x, float& top, float& total) const {
    float own = -infinity();
    float sum = 0;
    each(x, [&](i64 /*column*/, int count, const Quad<T>& quad) {
      float values[4];
      UNROLL for (int k = 0; k < 4; ++k) values[k] = k < count ? quad[k] : -infinity();
      const float next = fmax(fmax(fmax(values[0], values[1]), fmax(values[2], values[3])), own);
      if (next > own) sum *= exp_for<T>(own - next);
      own = next;
      UNROLL for (int k = 0; k < 4; ++k) sum += exp_for<T>(values[k] - finite_or_zero(own));
    });
    float tops[1] = {own};
    join_team<Team>(tops, [](float a, float b) { return fmax(a, b); });
    float totals[1] = {sum * exp(own - finite_or_zero(tops[0]))};
    sum_team<Team>(totals);
    top = tops[0];
    total = totals[0];
  }
};

template <int Team, bool Even, bool Log>
DEVICE void softmax(const float* x, float* y, i64 rows, i64 width) {
  const Row<Team, Even> row(width);
  if (row.number >= rows) return;
  float top, total;
  row.exponentials(x + row.start(), top, total);
  const float log_total = log(total);
  row.write(y + row.start(), x + row.start(),
            [&](i64, float value) { return Log ? (value - top) - log_total : exp(value - top) / total; });
}

template <int Team, bool Even, bool Log>
DEVICE void softmax_gradient(const float* y, const float* dy, float* dx, i64 rows, i64 width) {
  const Row<Team, Even> row(width);
  if (row.number >= rows) return;
  y += row.start();
  dy += row.start();
  const float total = row.sum(dy, [&](i64 i, float upstream) { return Log ? upstream : upstream * y[i]; });
  row.write(dx + row.start(), dy,
            [&](i64 i, float upstream) { return Log ? upstream - exp(y[i]) * total : y[i] * (upstream - total); });
}

// A row's loss is -(1 - smoothing) log p[target] - smoothing mean(log p).
template <int Team, bool Even, bool Logits, class T>
DEVICE void class_losses(const Checks& checks, const T* x, const i64* targets, float* losses, float* stats,
                         float* divisor, float* own_divisor, i64 rows, i64 width, i64 ignored, bool average,
                         float smoothing) {
  Row<Team, Even> row(width);
  // The first team counts the targets, so that the gradient need not wait for the sum of the losses.
  if (row.number-- == 0) {
    const float count =
        Row<Team>(average ? rows : 0).sum(targets, [&](i64, i64 t) { return t != ignored ? 1.0F : 0.0F; });
    if (row.leads()) *divisor = *own_divisor = maximum(count, 1.0F);
    return;
  }
  if (row.number >= rows) return;
  x += row.start();
  const i64 target = targets[row.number];
  float top = 0;
  float total = 1;
  float loss = 0;
  if (target != ignored) {
    const float chosen = widen(x[checks.index(target, width)]);
    if (Logits) row.exponentials(x, top, total);
    loss = log(total) - (chosen - top);
    if (smoothing > 0) {
      const float mean = row.sum(x, [&](i64, float value) { return value - top; }) / width;
      loss = (1 - smoothing) * loss + smoothing * (log(total) - mean);
    }
  }
  if (!row.leads()) return;
  losses[row.number] = loss;
  stats[2 * row.number] = top;
  stats[2 * row.number + 1] = log(total);
}

// One block, whose row is the list of losses.
template <int Team>
DEVICE void total_loss(const float* losses, const float* divisor, float* loss, i64 rows) {
  const Row<Team> all(rows);
  const float total = all.sum(losses, [](i64, float value) { return value; });
  if (all.leads()) *loss = total / *divisor;
}

template <int Team, bool Even, bool Logits, class T>
DEVICE void class_loss_gradient(const T* x, const i64* targets, const float* stats, const float* divisor,
                                const float* upstream, T* dx, const Checks& checks, i64 rows, i64 width, i64 ignored,
                                bool summed, float smoothing) {
  const Row<Team, Even> row(width);
  if (row.number >= rows) return;
  const bool counted = targets[row.number] != ignored;
  const i64 target = counted ? checks.index(targets[row.number], width) : -1;
  const float scale = upstream[summed ? 0 : row.number] / *divisor;
  const float top = stats[2 * row.number];
  const float log_total = stats[2 * row.number + 1];
  const float spread = smoothing / width;
  row.write(dx + row.start(), x + row.start(), [&](i64 i, float value) {
    const float p = Logits ? exp_for<T>((value - top) - log_total) : 0;
    return counted ? scale * (p - spread - (i == target ? 1 - smoothing : 0)) : 0;
  });
}
