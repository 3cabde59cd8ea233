// Tiled attention (Dao et al., 2022). A block owns a tile of rows, and walks through the other side's tiles that it
// meets. Forward it owns queries. Backward, one kernel owns queries and sums dq, and the next owns keys and sums dk and
// dv. That computes the scores twice, but needs no atomics. Scores live in registers, a row for each owned row.
#pragma once

#include "walk.cuh"

// A Counter can number all the pairs.
template <Math How, bool Staged, int Depth, int Width, bool Causal, bool Listed, bool Dropout, class Counter,
          class Score, class T>
struct Attention {
  using Keys = Tile<Depth, Staged, T>;
  using Values = Tile<Width, Staged, T>;
  // In bf16 the scale goes into the exponential's multiply-add, whose rounding f32 would show.
  static constexpr bool kFoldsScale = How == Math::bf16 && !Score::kHasRule;

  // There, too, the running maximum may lag by this much, so that the sums seldom have to shrink.
  static constexpr float kSlack = 5;

  // Shared memory has two stages, each a tile like the keys and one like the values. Owned keys take a third.
  static DEVICE u8* slot(int number) { return block_memory() + number * (Keys::kBytes + Values::kBytes); }
  static DEVICE Keys keys_of(const Heads<T>& head, int top, int first, int last, int number) {
    return tile_of<Depth, Staged>(head, top, first, last, slot(number));
  }
  static DEVICE Values values_of(const Heads<T>& head, int top, int first, int last, int number) {
    return tile_of<Width, Staged>(head, top, first, last, slot(number) + Keys::kBytes);
  }
  static DEVICE u32 strips(i64 length) { return (length + 63) / 64; }

  // Calls body(keys, values, first key, mask, load_next) for each tile that a block of queries sees.
  template <class Prepare, class Body>
  static DEVICE void each_key_tile(const Walk<Causal, Listed, false>& walk, int head, int kv_head, Heads<T> k,
                                   Heads<T> v, const Prepare& prepare, const Body& body) {
    k = k.from(walk.batch, kv_head);
    v = v.from(walk.batch, kv_head);
    const auto keys = [&](int stage, int left) { return keys_of(k, left, walk.begin, walk.end, stage); };
    const auto values = [&](int stage, int left) { return values_of(v, left, walk.begin, walk.end, stage); };
    const auto load = [&](int stage, int left) {
      keys(stage, left).stage();
      values(stage, left).stage();
    };
    walk.each_tile(head, load, prepare, [&](int stage, int left, int mask, const auto& load_next) {
      body(keys(stage, left), values(stage, left), left, mask, load_next);
    });
  }

  template <class Source>
  static DEVICE void forward(const Source& source, const Problem& p, Heads<T> q, Heads<T> k, Heads<T> v, Heads<T> out,
                             float* logsumexp) {
    const u32 heads = p.heads;
    const Turn turn(p.batches * heads, strips(p.queries), Listed && !Causal ? 2 : 0);
    const Walk<Causal, Listed, false> walk(p, turn.unit / heads, turn.rank);
    const int head = turn.unit % heads;
    const int kv_head = head / (heads / static_cast<u32>(p.kv_heads));
    const auto scale = static_cast<float>(p.scale);
    Held<Depth, Staged, T> queries{keys_of(q.from(walk.batch, head), walk.top, 0, walk.queries, 1)};
    queries.tile.stage();
    const auto prepare = [&] {
      finish_copies();
      queries.take();
    };

    Strip<Width, Staged> mixed{};
    float max[2] = {-infinity(), -infinity()};
    float sum[2] = {};  // of this thread's columns only
    const auto visit = [&](const Keys& keys, const Values& values, int left, int mask, const auto& load_next) {
      Sums<64> scores;
      inner<How>(scores, queries, keys);
      load_next();
      const Kept kept = Dropout ? walk.template kept<Counter>(head, left) : Kept{};
      finish_products<Staged>(scores);
      float unit = scale;  // what the scores have yet to be multiplied by
      if (!kFoldsScale || !(scale > 0) || !walk.sees_all(left, mask)) {
        const Seen seen = walk.seen(left, mask);
        scores.template each_looped<Score::kHasRule>([&](int half, int column, float& score) {
          score = seen(half, column)
                      ? Score::value(source, score * scale, walk.pair(head, walk.row(half), left + column))
                      : -infinity();
        });
        unit = 1;
      }
      float next[2] = {-infinity(), -infinity()};
      scores.each([&](int half, int, float score) { next[half] = fmax(next[half], score); });
      float shrink[2], offset[2];
      UNROLL for (int half = 0; half < 2; ++half) {
        UNROLL for (int distance = 1; distance <= 2; ++distance) next[half] =
            fmax(next[half], __shfl_xor_sync(~0U, next[half], distance));
        const float earlier = max[half];
        if (!kFoldsScale || next[half] * unit > earlier + kSlack) max[half] = fmax(earlier, next[half] * unit);
        next[half] = finite_or_zero(max[half]);
        shrink[half] = coarse_exp(earlier - next[half]);
        sum[half] *= shrink[half];
        offset[half] = -next[half] * kLog2e;
      }
      // With a huge maximum, the offset's rounding error alone would overflow.
      if (!kFoldsScale || fmax(fabs(next[0]), fabs(next[1])) > 0x1p20F) {
        scores.each([&](int half, int, float& score) { score = __fmul_rn(score, unit) - next[half]; });
        unit = 1;
        offset[0] = offset[1] = 0;
      }
      scores.each([&](int half, int column, float& score) {
        score = fast_exp2(fma(score, unit * kLog2e, offset[half]));
        sum[half] += score;
        score *= kept(half, column);
      });
      if (shrink[0] != 1 || shrink[1] != 1) mixed.each([&](int half, int, float& value) { value *= shrink[half]; });
      mix<How>(mixed, scores, values);
      finish_products<Staged>(mixed);
    };
    each_key_tile(walk, head, kv_head, k, v, prepare, visit);

    float inverse[2];
    UNROLL for (int half = 0; half < 2; ++half) {
      sum[half] = sum_of_row(sum[half]);
      const int i = walk.row(half);
      if (i < p.queries && threadIdx.x % 4 == 0) logsumexp[walk.flat(head, i)] = max[half] + log(sum[half]);
      inverse[half] = 1 / sum[half];
    }
    mixed.each([&](int half, int, float& value) { value = sum[half] == 0 ? 0 : value * inverse[half]; });
    values_of(out.from(walk.batch, head), walk.top, 0, p.queries, 0).write(mixed);
  }

  struct QueryTotals {
    float logsumexp, delta;
  };

  // Finishes both products. It turns the first into weights after dropout, and the second, their gradients, into those
  // of the scores. totals(half, column) is of the pair's query.
  template <bool ByKey, class Source, class Totals>
  static DEVICE void differentiate(const Source& source, const Walk<Causal, Listed, ByKey>& walk, int head, int other,
                                   int mask, Sums<64>& weights, Sums<64>& gradients, const Totals& totals) {
    const auto scale = static_cast<float>(walk.p.scale);
    const Kept kept = Dropout ? walk.template kept<Counter>(head, other) : Kept{};
    const Seen ruled = Score::kHasRule ? walk.seen(other, mask) : Seen{};
    finish_products<Staged, 1>(weights);
    weights.each([&](int half, int column, float& weight) {
      if (kFoldsScale) weight = fast_exp2(fma(weight, scale * kLog2e, -totals(half, column).logsumexp * kLog2e));
    });
    finish_products<Staged>(gradients);
    weights.template each_looped<Score::kHasRule>(
        [&](int half, int column, float& weight, float& gradient) {
          if (Score::kHasRule && !ruled(half, column)) return;  // it might look up what is not there
          const auto [logsumexp, delta] = totals(half, column);
          const Pair pair = walk.pair(head, walk.row(half), other + column);
          const float score = __fmul_rn(weight, scale);
          const float plain =
              kFoldsScale ? weight : coarse_exp(Score::value(source, score, pair) - finite_or_zero(logsumexp));
          weight = plain * kept(half, column);
          gradient =
              Score::template gradient<ByKey>(source, score, pair, plain * (gradient * kept(half, column) - delta));
        },
        gradients);
    if (walk.sees_all(other, mask)) return;
    const Seen seen = walk.seen(other, mask);
    weights.each(
        [&](int half, int column, float& weight, float& gradient) {
          if (!seen(half, column)) weight = gradient = 0;
        },
        gradients);
  }

  // `deltas` pass from the first kernel to the second. Each is dout·out - dlogsumexp.
  struct Backward {
    Heads<T> q, k, v, dout;
    const float *logsumexp, *dlogsumexp;
    float* deltas;
  };

  template <class Source>
  static DEVICE void sum_dq(const Source& source, const Problem& p, const Backward& b, Heads<T> out, Heads<T> dq) {
    const u32 heads = p.heads;
    const Turn turn(p.batches * heads, strips(p.queries), Listed && !Causal ? 2 : 0);
    const int batch = turn.unit / heads;
    const int head = turn.unit % heads;
    const int kv_head = head / (heads / static_cast<u32>(p.kv_heads));
    const Walk<Causal, Listed, false> walk(p, batch, turn.rank);
    Held<Depth, Staged, T> queries{keys_of(b.q.from(batch, head), walk.top, 0, walk.queries, 1)};
    Held<Width, Staged, T> upstream{values_of(b.dout.from(batch, head), walk.top, 0, walk.queries, 1)};
    queries.tile.stage();
    upstream.tile.stage();
    QueryTotals totals[2];
    float excess[2];  // of the sum of the scores' gradients over dlogsumexp, which it should equal
    const auto prepare = [&] {
      UNROLL for (int half = 0; half < 2; ++half) {
        const int i = minimum<int>(walk.row(half), p.queries - 1);
        excess[half] = b.dlogsumexp != nullptr && threadIdx.x % 4 == 0 ? -b.dlogsumexp[walk.flat(head, i)] : 0;
        totals[half] = {b.logsumexp[walk.flat(head, i)], excess[half]};
        _Pragma("unroll 4") for (int left = 0; left < Width; left += 16) {
          const int column = left + threadIdx.x % 4 * 4;
          const int count = quad_count<Staged>(column, Width);
          const Quad<T> x = load_quad<Staged>(out.at(batch, head, i) + column, count);
          const Quad<T> y = load_quad<Staged>(b.dout.at(batch, head, i) + column, count);
          UNROLL for (int k = 0; k < 4; ++k) totals[half].delta += x[k] * y[k];
        }
      }
      UNROLL for (QueryTotals& own : totals) own.delta = sum_of_row(own.delta);
      finish_copies();
      queries.take();
      upstream.take();
    };
    Strip<Depth, Staged> sums{};
    const auto visit = [&](const Keys& keys, const Values& values, int left, int mask, const auto& load_next) {
      Sums<64> weights, gradients;
      inner<How>(weights, queries, keys);
      inner<How>(gradients, upstream, values);
      load_next();
      differentiate(source, walk, head, left, mask, weights, gradients, [&](int half, int) { return totals[half]; });
      mix<How>(sums, gradients, keys);
      gradients.each([&](int half, int, float gradient) { excess[half] += gradient; });
      finish_products<Staged>(sums);
    };
    each_key_tile(walk, head, kv_head, b.k, b.v, prepare, visit);
    // An `out` in bf16 makes a delta wrong by that excess. The error would be the same for every key, and so give the
    // keys' bias a gradient, which Adam turns into whole steps.
    UNROLL for (int half = 0; half < 2; ++half) {
      const float delta = totals[half].delta + (kFoldsScale ? sum_of_row(excess[half]) : 0);
      if (walk.row(half) < p.queries && threadIdx.x % 4 == 0) b.deltas[walk.flat(head, walk.row(half))] = delta;
    }
    sums.each([&](int, int, float& value) { value *= static_cast<float>(p.scale); });
    keys_of(dq.from(batch, head), walk.top, 0, p.queries, 0).write(sums);
  }

  template <class Source>
  static DEVICE void sum_dk_and_dv(const Source& source, const Problem& p, const Backward& b, Heads<T> dk,
                                   Heads<T> dv) {
    const u32 kv_heads = p.kv_heads;
    const int group = static_cast<u32>(p.heads) / kv_heads;
    const Turn turn(p.batches * kv_heads, strips(p.room), Listed && !Causal ? 2 : 0);
    // From the last head to the first, because the cache still holds those that the first kernel ended with.
    const u32 unit = p.batches * kv_heads - 1 - turn.unit;
    const int batch = unit / kv_heads;
    const int kv_head = unit % kv_heads;
    const Walk<Causal, Listed, true> walk(p, batch, turn.rank);
    const Keys keys = keys_of(b.k.from(batch, kv_head), walk.top, walk.begin, walk.end, 2);
    const Values values = values_of(b.v.from(batch, kv_head), walk.top, walk.begin, walk.end, 2);
    keys.stage();
    values.stage();
    Strip<Depth, Staged> key_sums{};
    Strip<Width, Staged> value_sums{};
    auto* const totals = reinterpret_cast<float*>(slot(3));  // for each stage, 64 of each
    for (int head = kv_head * group; head < (kv_head + 1) * group; ++head) {
      const Heads<T> q = b.q.from(batch, head);
      const Heads<T> dout = b.dout.from(batch, head);
      const auto queries = [&](int stage, int top) { return keys_of(q, top, 0, walk.queries, stage); };
      const auto upstream = [&](int stage, int top) { return values_of(dout, top, 0, walk.queries, stage); };
      const auto load = [&](int stage, int top) {
        queries(stage, top).stage();
        upstream(stage, top).stage();
        const int i = top + threadIdx.x % 64;
        start_copy<4>(totals + 128 * stage + threadIdx.x,
                      (threadIdx.x < 64 ? b.logsumexp : b.deltas) + walk.flat(head, i), i < walk.queries);
      };
      const auto visit = [&](int stage, int top, int mask, const auto& load_next) {
        Sums<64> weights, gradients;
        inner<How>(weights, keys, queries(stage, top));
        inner<How>(gradients, values, upstream(stage, top));
        load_next();
        differentiate(source, walk, head, top, mask, weights, gradients, [&](int, int column) {
          return QueryTotals{totals[128 * stage + column], totals[128 * stage + 64 + column]};
        });
        mix<How>(value_sums, weights, upstream(stage, top));
        mix<How>(key_sums, gradients, queries(stage, top));
        finish_products<Staged>(key_sums, value_sums);
      };
      walk.each_tile(
          head, load, [] {}, visit);
    }
    key_sums.each([&](int, int, float& value) { value *= static_cast<float>(p.scale); });
    keys_of(dk.from(batch, kv_head), walk.top, 0, p.room, 0).write(key_sums);
    values_of(dv.from(batch, kv_head), walk.top, 0, p.room, 0).write(value_sums);
  }
};
