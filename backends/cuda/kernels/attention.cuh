// Tiled attention (Dao et al., 2022). A block owns a tile of rows, and walks through the other side's tiles that it
// meets. Forward it owns queries. Backward, some blocks own queries and sum dq, and others own keys and sum dk and dv.
// That computes the scores twice, but needs no atomics. Scores live in registers, a row for each owned row.
#pragma once

#include "map.cuh"
#include "tiles.cuh"

// What a score rule is told.
struct Pair {
  i64 batch, head, query, key;
};

struct Problem {
  i64 batches, heads, kv_heads, queries, room, listed_samples, listed_heads;
  const i64* bounds;
  const i32* tiles;
  const i64* masks;
  double scale;
  i64 keys;
  double rate;
  i64 random_key;
};

// Blocks take a few heads at a time, so that those stay in the cache, and each head's longest walks first. The first
// `early` ranks of all heads go before that, because a global token's walk may be longer than all the others together.
struct Turn {
  DEVICE Turn(u32 units, u32 ranks, u32 early) {
    constexpr u32 kTogether = 16;
    early = minimum(early, ranks);
    const bool is_early = blockIdx.x < units * early;
    const u32 block = is_early ? blockIdx.x : blockIdx.x - units * early;
    ranks = is_early ? early : ranks - early;
    const u32 first = block / (kTogether * ranks) * kTogether;
    const u32 together = minimum(kTogether, units - first);
    const u32 place = block - first * ranks;
    rank = place / together + (is_early ? 0 : early);
    unit = first + place % together;
  }
  u32 unit, rank;
};

// Which of a thread's 32 pairs count.
struct Seen {
  u64 rows[2];
  DEVICE bool operator()(int half, int column) const { return (rows[half] >> (column - Sums<64>::column(0)) & 1) != 0; }
};

// What dropout multiplies each of them by.
struct Kept {
  u32 bits = ~0U;
  float factor = 1;
  DEVICE float operator()(int half, int column) const {
    const int own = column - Sums<64>::column(0);
    return (bits >> (own / 8 * 4 + 2 * half + own % 2) & 1) != 0 ? factor : 0;
  }
};

// A block's pairs: a tile of queries, or with `ByKey` of keys, in one sample.
template <bool Causal, bool Listed, bool ByKey>
struct Walk {
  DEVICE Walk(const Problem& problem, int batch, int rank)
      : p(problem),
        batch(batch),
        begin(p.bounds != nullptr ? p.bounds[3 * i64{batch}] : 0),
        end(p.bounds != nullptr ? p.bounds[3 * i64{batch} + 1] : p.keys),
        queries(p.bounds != nullptr ? p.bounds[3 * i64{batch} + 2] : p.queries),
        shift(p.keys - p.queries) {
    // Global tokens mostly stand at either end.
    const int last = ((ByKey ? p.room : p.queries) - 1) / 64;
    top = 64 * (Causal ? (ByKey ? rank : last - rank) : (rank == 0 ? last : rank - 1));
  }

  // Calls load(stage, first row) and then body(stage, first row, mask) for each of the other side's tiles. A tile is
  // loaded into one of two stages while the one before it is used.
  template <class Load, class Body>
  DEVICE void each_tile(int head, const Load& load, const Body& body) const {
    const bool exists = begin < end && (ByKey ? top < end && top + 64 > begin : top < queries);
    const int from = (ByKey ? (Causal ? maximum(top - shift, 0) : 0) : begin) / 64 * 64;
    const int to = !exists ? 0 : (ByKey ? queries : (Causal ? minimum(end, top + 64 + shift) : end));
    int at = from;
    int stop = to;
    if (Listed) {
      const int down = (p.queries + 63) / 64;
      const int across = (p.room + 63) / 64;
      const i64 list =
          batch % static_cast<int>(p.listed_samples) * p.listed_heads + head % static_cast<int>(p.listed_heads);
      const i64 row = (ByKey ? p.listed_samples * p.listed_heads * down + list * across : list * down) + top / 64;
      at = p.tiles[row];
      stop = p.tiles[row + 1];
    }
    struct Visit {
      int first, mask;
    };
    const auto next = [&]() -> Visit {
      if (!Listed) return {at < stop ? (at += 64) - 64 : -1, -1};
      while (at < stop) {
        const Visit listed{64 * p.tiles[at], p.tiles[at + 1]};
        at += 2;
        if (listed.first >= from && listed.first < to) return listed;
      }
      return {-1, -1};
    };

    Visit now = next();
    if (now.first >= 0) load(0, now.first);
    for (int stage = 0; now.first >= 0; stage ^= 1) {
      const Visit then = next();
      finish_copies();
      if (then.first >= 0) load(stage ^ 1, then.first);
      body(stage, now.first, now.mask);
      now = then;
    }
    finish_copies();
  }

  DEVICE int row(int half) const { return top + Sums<64>::row(half); }

  DEVICE bool sees_all(int other, int mask) const {
    const int query = ByKey ? other : top;
    const int key = ByKey ? top : other;
    return mask < 0 && query + 64 <= queries && key >= begin && key + 64 <= end &&
           (!Causal || key + 63 <= query + shift);
  }

  DEVICE Seen seen(int other, int mask) const {
    const auto below = [](int n) { return n <= 0 ? 0 : ~u64{0} >> (64 - minimum(n, 64)); };
    Seen result;
    UNROLL for (int half = 0; half < 2; ++half) {
      const int r = row(half);
      const int low = ByKey ? (Causal ? r - shift : 0) : begin;
      const int high = ByKey ? queries : (Causal ? minimum(end, r + shift + 1) : end);
      u64 bits = (ByKey ? r >= begin && r < end : r < queries) ? below(high - other) & ~below(low - other) : 0;
      if (mask >= 0) bits &= p.masks[64 * i64{ByKey ? mask : mask + 1} + r % 64];
      result.rows[half] = bits >> Sums<64>::column(0);
    }
    return result;
  }

  DEVICE i64 flat(int head, int query) const { return (batch * p.heads + head) * p.queries + query; }
  DEVICE Pair pair(int head, int own_row, int other_row) const {
    return {batch, head, (ByKey ? other_row : own_row) + shift, ByKey ? own_row : other_row};
  }

  // Which pairs survive dropout. It draws for none past the ends, which is most of a short sequence's tile.
  template <class Counter>
  DEVICE Kept kept(int head, int other) const {
    const auto rate = static_cast<float>(p.rate);
    const auto least = static_cast<u32>(ceil(rate * 0x1p24F));
    const bool has_rows = top + static_cast<int>(threadIdx.x / 32 * 16) < (ByKey ? end : queries);
    const int groups = has_rows ? minimum(((ByKey ? queries : end) - other + 7) / 8, 8) : 0;
    const Counter down = ByKey ? 1 : p.room;
    const Counter across = ByKey ? p.room : 1;
    Counter counter = flat(head, 0) * p.room + row(0) * down + (other + Sums<64>::column(0)) * across;
    u32 bits = 0;
    _Pragma("unroll 2") for (int n = 0; n < groups; ++n, counter += 8 * across) {
      u32 four = 0;
      UNROLL for (int i = 0; i < 4; ++i) four |=
          random_24_bits(p.random_key, counter + i / 2 * 8 * down + i % 2 * across) >= least ? 1U << i : 0;
      bits |= four << 4 * n;
    }
    return {bits, 1 / (1 - rate)};
  }

  const Problem& p;
  int batch, begin, end, queries, shift, top;
};

// A Counter can number all the pairs.
template <Math How, bool Staged, int Depth, int Width, bool Causal, bool Listed, bool Dropout, class Counter,
          class Score, class T>
struct Attention {
  using Keys = Tile<Depth, Staged, T>;
  using Values = Tile<Width, Staged, T>;
  // In bf16 the scale goes into the exponential's multiply-add, whose rounding f32 would show.
  static constexpr bool kFoldsScale = How == Math::bf16 && !Score::kHasRule;

  // Shared memory has two stages and then the owned tiles, each a tile like the keys and one like the values.
  static DEVICE u8* slot(int number) { return block_memory() + number * (Keys::kBytes + Values::kBytes); }
  static DEVICE Keys keys_of(const Heads<T>& head, int top, int first, int last, int number) {
    return tile_of<Depth, Staged>(head, top, first, last, slot(number));
  }
  static DEVICE Values values_of(const Heads<T>& head, int top, int first, int last, int number) {
    return tile_of<Width, Staged>(head, top, first, last, slot(number) + Keys::kBytes);
  }
  static DEVICE u32 strips(i64 length) { return (length + 63) / 64; }

  // Calls body(keys, values, first key, mask) for each tile that a block of queries sees.
  template <class Body>
  static DEVICE void each_key_tile(const Walk<Causal, Listed, false>& walk, int head, int kv_head, Heads<T> k,
                                   Heads<T> v, const Body& body) {
    k = k.from(walk.batch, kv_head);
    v = v.from(walk.batch, kv_head);
    const auto keys = [&](int stage, int left) { return keys_of(k, left, walk.begin, walk.end, stage); };
    const auto values = [&](int stage, int left) { return values_of(v, left, walk.begin, walk.end, stage); };
    const auto load = [&](int stage, int left) {
      keys(stage, left).stage();
      values(stage, left).stage();
    };
    walk.each_tile(head, load,
                   [&](int stage, int left, int mask) { body(keys(stage, left), values(stage, left), left, mask); });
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
    const Keys queries = keys_of(q.from(walk.batch, head), walk.top, 0, walk.queries, 2);
    queries.stage();

    Strip<Width, Staged> mixed{};
    float max[2] = {-infinity(), -infinity()};
    float sum[2] = {};  // of this thread's columns only
    each_key_tile(walk, head, kv_head, k, v, [&](const Keys& keys, const Values& values, int left, int mask) {
      Sums<64> scores;
      inner<How>(scores, queries, keys);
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
        max[half] = fmax(earlier, next[half] * unit);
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
      mixed.each([&](int half, int, float& value) { value *= shrink[half]; });
      mix<How>(mixed, scores, values);
      finish_products<Staged>(mixed);
    });

    float inverse[2];
    UNROLL for (int half = 0; half < 2; ++half) {
      UNROLL for (int distance = 1; distance <= 2; ++distance) sum[half] += __shfl_xor_sync(~0U, sum[half], distance);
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

  struct Backward {
    Heads<T> q, k, v, dout;
    const float* logsumexp;
    Heads<float> delta;
    Heads<T> dq, dk, dv;
  };

  template <class Source>
  static DEVICE void sum_dq(const Source& source, const Problem& p, const Backward& b, int batch, int head, int kv_head,
                            int rank) {
    const Walk<Causal, Listed, false> walk(p, batch, rank);
    const Keys queries = keys_of(b.q.from(batch, head), walk.top, 0, walk.queries, 2);
    const Values upstream = values_of(b.dout.from(batch, head), walk.top, 0, walk.queries, 2);
    queries.stage();
    upstream.stage();
    QueryTotals totals[2];
    UNROLL for (int half = 0; half < 2; ++half) {
      const int i = minimum<int>(walk.row(half), p.queries - 1);
      totals[half] = {b.logsumexp[walk.flat(head, i)], *b.delta.at(batch, head, i)};
    }
    Strip<Depth, Staged> sums{};
    each_key_tile(walk, head, kv_head, b.k, b.v, [&](const Keys& keys, const Values& values, int left, int mask) {
      Sums<64> weights, gradients;
      inner<How>(weights, queries, keys);
      inner<How>(gradients, upstream, values);
      differentiate(source, walk, head, left, mask, weights, gradients, [&](int half, int) { return totals[half]; });
      mix<How>(sums, gradients, keys);
      finish_products<Staged>(sums);
    });
    sums.each([&](int, int, float& value) { value *= static_cast<float>(p.scale); });
    keys_of(b.dq.from(batch, head), walk.top, 0, p.queries, 0).write(sums);
  }

  template <class Source>
  static DEVICE void sum_dk_and_dv(const Source& source, const Problem& p, const Backward& b, int batch, int kv_head,
                                   int group, int rank) {
    const Walk<Causal, Listed, true> walk(p, batch, rank);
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
                      threadIdx.x < 64 ? b.logsumexp + walk.flat(head, i) : b.delta.at(batch, head, i),
                      i < walk.queries);
      };
      walk.each_tile(head, load, [&](int stage, int top, int mask) {
        Sums<64> weights, gradients;
        inner<How>(weights, keys, queries(stage, top));
        inner<How>(gradients, values, upstream(stage, top));
        differentiate(source, walk, head, top, mask, weights, gradients, [&](int, int column) {
          return QueryTotals{totals[128 * stage + column], totals[128 * stage + 64 + column]};
        });
        mix<How>(value_sums, weights, upstream(stage, top));
        mix<How>(key_sums, gradients, queries(stage, top));
        finish_products<Staged>(key_sums, value_sums);
      });
    }
    key_sums.each([&](int, int, float& value) { value *= static_cast<float>(p.scale); });
    keys_of(b.dk.from(batch, kv_head), walk.top, 0, p.room, 0).write(key_sums);
    values_of(b.dv.from(batch, kv_head), walk.top, 0, p.room, 0).write(value_sums);
  }

  // The two kinds of block take turns, so that each finds in the cache what the other has read.
  template <class Source>
  static DEVICE void backward(const Source& source, const Problem& p, const Backward& b) {
    const u32 kv_heads = p.kv_heads;
    const u32 group = static_cast<u32>(p.heads) / kv_heads;
    const u32 of_keys = strips(p.room);
    const u32 of_queries = group * strips(p.queries);
    const Turn turn(p.batches * kv_heads, of_keys + of_queries, Listed && !Causal ? 4 : 0);
    const u32 paired = minimum(of_keys, of_queries);
    const u32 rank = turn.rank < 2 * paired ? turn.rank / 2 : turn.rank - paired;
    const int batch = turn.unit / kv_heads;
    const int kv_head = turn.unit % kv_heads;
    if (turn.rank < 2 * paired ? turn.rank % 2 == 0 : of_keys > paired)
      sum_dk_and_dv(source, p, b, batch, kv_head, group, rank);
    else
      sum_dq(source, p, b, batch, kv_head * group + rank % group, kv_head, rank / group);
  }
};
