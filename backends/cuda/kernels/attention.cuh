// Tiled attention (Dao et al., 2022), from the tile products of tensor_cores.cuh. Forward, a block takes 64 queries
// through the tiles of keys that they see. Backward, it takes 64 keys through the tiles of queries that see them,
// keeps dk and dv in registers, and adds to dq with atomics. Scores live in registers, a row for each query, and pass
// through shared memory when they become an operand.
#pragma once

#include "map.cuh"
#include "tensor_cores.cuh"

// What a score rule is told.
struct Pair {
  i64 batch, head, query, key;
};

// (batch, head, row, column), dense in the last.
template <class T>
struct Heads {
  T* data;
  i64 batch, head, row;
  DEVICE T* at(i64 b, i64 h, i64 i) const { return data + b * batch + h * head + i * row; }
};
template <class T>
DEVICE Heads<T> heads(T* data, i64 batch, i64 head, i64 row) {
  return {data, batch, head, row};
}

struct Problem {
  i64 heads, kv_heads, queries, room, listed_samples, listed_heads;
  const i64* bounds;
  const i32* tiles;
  const i64* masks;
  double scale;
  i64 keys;
  double rate;
  i64 random_key;
};

// Which pairs of one sample count, and how.
template <bool Causal, bool Dropout>
struct Sample {
  DEVICE Sample(const Problem& problem, i64 batch)
      : p(problem),
        batch(batch),
        begin(p.bounds != nullptr ? p.bounds[3 * batch] : 0),
        end(p.bounds != nullptr ? p.bounds[3 * batch + 1] : p.keys),
        queries(p.bounds != nullptr ? p.bounds[3 * batch + 2] : p.queries),
        shift(p.keys - p.queries) {}

  // Calls body(first query, first key, mask) for the tiles of one row of tiles, or with `ByKey` of one column.
  template <bool ByKey, class Body>
  DEVICE void each_tile(i64 head, i64 own, const Body& body) const {
    const i64 down = (p.queries + 63) / 64;
    const i64 across = (p.room + 63) / 64;
    const bool listed = p.listed_heads > 0;
    const i64 list = listed ? batch % p.listed_samples * p.listed_heads + head % p.listed_heads : 0;
    const i64 row = (ByKey ? p.listed_samples * p.listed_heads * down + list * across : list * down) + own;
    for (i64 at = listed ? p.tiles[row] : 0; at < (listed ? p.tiles[row + 1] : 2 * (ByKey ? down : across)); at += 2) {
      const i64 other = listed ? p.tiles[at] : at / 2;
      const i64 query = 64 * (ByKey ? other : own);
      const i64 key = 64 * (ByKey ? own : other);
      if (query >= queries || key >= end || key + 64 <= begin || (Causal && key > query + 63 + shift)) continue;
      body(query, key, listed && p.tiles[at + 1] >= 0 ? p.masks + 64 * i64{p.tiles[at + 1]} : nullptr);
    }
  }

  DEVICE bool sees(i64 i, i64 j, const i64* mask) const {
    return i < queries && j >= begin && j < end && (!Causal || j <= i + shift) &&
           (mask == nullptr || (mask[j % 64] >> i % 64 & 1) != 0);
  }
  DEVICE i64 flat(i64 head, i64 i) const { return (batch * p.heads + head) * p.queries + i; }
  DEVICE float dropout_factor(i64 head, i64 i, i64 j) const {
    const auto rate = static_cast<float>(p.rate);
    return !Dropout ? 1 : (uniform_at(p.random_key, flat(head, i) * p.room + j) < rate ? 0 : 1 / (1 - rate));
  }

  const Problem& p;
  i64 batch, begin, end, queries, shift;
};

// 64 rows of a head, of which those outside [first, last) read as 0, because padding may hold anything.
template <int Width, class T>
struct Band {
  const T* data;
  i64 stride, first, last;

  DEVICE void fetch(int row, int column, float (&values)[4]) const {
    fetch_dense(data, stride, row, row >= first ? last : 0, column, Width, values);
  }
};

template <int Width, class T>
DEVICE Band<Width, T> band(const Heads<T>& tensor, i64 batch, i64 head, i64 top, i64 first, i64 last) {
  return {tensor.at(batch, head, top), tensor.row, first - top, last - top};
}

// a bᵀ, over their width.
template <Math How, int Width, class T>
DEVICE Sums<64> inner_products(const Band<Width, T>& a, const Band<Width, T>& b) {
  Sums<64> sums;
  multiply_tile<How, true>(
      sums, 0, Width, [&](int k, int, int line, int along, float(&values)[4]) { a.fetch(line, k + along, values); },
      [&](int k, int, int line, int along, float(&values)[4]) { b.fetch(line, k + along, values); });
  return sums;
}

constexpr int kSquarePitch = 65;
DEVICE float* square_memory() {
  __shared__ float memory[64 * kSquarePitch];
  return memory;
}

template <class T>
DEVICE void share(Sums<64>& tile) {
  float* square = square_memory();
  __syncthreads();
  tile.each([&](int half, int column, float value) {
    square[tile.row(half) * kSquarePitch + column] = widen(narrow<T>(value));
  });
  __syncthreads();
}

// Reads the shared tile, or its transpose, as a product's left operand.
template <bool Transposed>
DEVICE auto fetch_square() {
  return [square = square_memory()](int k, int, int line, int along, float(&values)[4]) {
    UNROLL for (int i = 0; i < 4; ++i) values[i] =
        square[Transposed ? (k + line) * kSquarePitch + along + i : (along + i) * kSquarePitch + k + line];
  };
}

// 64 rows of a result that is `Width` wide.
template <int Width>
struct Strip {
  static constexpr int kColumns = Width <= 32 ? 32 : 64;
  static constexpr int kParts = (Width + kColumns - 1) / kColumns;
  Sums<kColumns> parts[kParts];

  // Adds the shared tile, or its transpose, times a band.
  template <Math How, bool Transposed, class T>
  DEVICE void add(const Band<Width, T>& rows) {
    UNROLL for (int part = 0; part < kParts; ++part) {
      multiply_tile<How, false>(parts[part], 0, 64, fetch_square<Transposed>(),
                                [&](int k, int, int line, int along, float(&values)[4]) {
                                  rows.fetch(k + line, part * kColumns + along, values);
                                });
    }
  }

  template <class Body>
  DEVICE void each(const Body& body) {
    UNROLL for (int part = 0; part < kParts; ++part) {
      parts[part].each([&](int half, int column, float& value) {
        if (part * kColumns + column < Width) body(half, part * kColumns + column, value);
      });
    }
  }
};

DEVICE float finite_or_zero(float x) { return x == -infinity() ? 0 : x; }

template <Math How, int Depth, int Width, bool Causal, bool Dropout, class Score, class Source, class T>
DEVICE void attend(const Source& source, const Problem& p, Heads<T> q, Heads<T> k, Heads<T> v, Heads<T> out,
                   float* logsumexp) {
  const u32 strips = (p.queries + 63) / 64;
  const i64 strip = strips - 1 - blockIdx.x % strips;  // the longest causal rows start first
  const i64 head = blockIdx.x / strips % p.heads;
  const i64 kv_head = head / (p.heads / p.kv_heads);
  const Sample<Causal, Dropout> s(p, blockIdx.x / strips / p.heads);
  const auto scale = static_cast<float>(p.scale);

  Strip<Width> mixed;
  float max[2] = {-infinity(), -infinity()};
  float sum[2] = {};  // of this thread's columns only
  s.template each_tile<false>(head, strip, [&](i64 top, i64 left, const i64* mask) {
    Sums<64> scores = inner_products<How>(band<Depth>(q, s.batch, head, top, 0, s.queries),
                                          band<Depth>(k, s.batch, kv_head, left, s.begin, s.end));
    float next[2] = {max[0], max[1]};
    scores.each([&](int half, int column, float& score) {
      const i64 i = top + scores.row(half);
      score = s.sees(i, left + column, mask)
                  ? Score::value(source, score * scale, {s.batch, head, i + s.shift, left + column})
                  : -infinity();
      next[half] = maximum(next[half], score);
    });
    float shrink[2];
    UNROLL for (int half = 0; half < 2; ++half) {
      UNROLL for (int distance = 1; distance <= 2; ++distance) next[half] =
          maximum(next[half], __shfl_xor_sync(~0U, next[half], distance));
      shrink[half] = exp(max[half] - finite_or_zero(next[half]));
      sum[half] *= shrink[half];
      max[half] = next[half];
    }
    scores.each([&](int half, int column, float& score) {
      score = exp(score - finite_or_zero(max[half]));
      sum[half] += score;
      score *= s.dropout_factor(head, top + scores.row(half), left + column);
    });
    mixed.each([&](int half, int, float& value) { value *= shrink[half]; });
    share<T>(scores);
    mixed.template add<How, false>(band<Width>(v, s.batch, kv_head, left, s.begin, s.end));
  });

  UNROLL for (int half = 0; half < 2; ++half) {
    UNROLL for (int distance = 1; distance <= 2; ++distance) sum[half] += __shfl_xor_sync(~0U, sum[half], distance);
    const i64 i = 64 * strip + Sums<64>::row(half);
    if (i < p.queries && threadIdx.x % 4 == 0) logsumexp[s.flat(head, i)] = max[half] + log(sum[half]);
  }
  mixed.each([&](int half, int column, float value) {
    const i64 i = 64 * strip + Sums<64>::row(half);
    if (i < p.queries) out.at(s.batch, head, i)[column] = narrow<T>(sum[half] == 0 ? 0 : value / sum[half]);
  });
}

// dq starts as zeros.
template <Math How, int Depth, int Width, bool Causal, bool Dropout, class Score, class Source, class T>
DEVICE void attend_backward(const Source& source, const Problem& p, Heads<T> q, Heads<T> k, Heads<T> v, Heads<T> dout,
                            const float* logsumexp, const float* delta, Heads<float> dq, Heads<T> dk, Heads<T> dv) {
  const u32 strips = (p.room + 63) / 64;
  const i64 strip = blockIdx.x % strips;
  const i64 kv_head = blockIdx.x / strips % p.kv_heads;
  const Sample<Causal, Dropout> s(p, blockIdx.x / strips / p.kv_heads);
  const auto scale = static_cast<float>(p.scale);
  const auto keys = band<Depth>(k, s.batch, kv_head, 64 * strip, s.begin, s.end);
  const auto values = band<Width>(v, s.batch, kv_head, 64 * strip, s.begin, s.end);

  Strip<Depth> key_sums;
  Strip<Width> value_sums;
  const i64 group = p.heads / p.kv_heads;
  for (i64 head = kv_head * group; head < (kv_head + 1) * group; ++head) {
    s.template each_tile<true>(head, strip, [&](i64 top, i64 left, const i64* mask) {
      const auto queries = band<Depth>(q, s.batch, head, top, 0, s.queries);
      const auto upstream = band<Width>(dout, s.batch, head, top, 0, s.queries);
      Sums<64> weights = inner_products<How>(queries, keys);
      Sums<64> gradients = inner_products<How>(upstream, values);
      weights.each(
          [&](int half, int column, float& weight, float& gradient) {
            const i64 i = top + weights.row(half);
            const Pair pair{s.batch, head, i + s.shift, left + column};
            const float score = weight * scale;
            const float dweight = gradient;
            weight = gradient = 0;
            if (!s.sees(i, pair.key, mask)) return;
            const float plain = exp(Score::value(source, score, pair) - finite_or_zero(logsumexp[s.flat(head, i)]));
            const float factor = s.dropout_factor(head, i, pair.key);
            weight = plain * factor;
            gradient = Score::gradient(source, score, pair, plain * (dweight * factor - delta[s.flat(head, i)]));
          },
          gradients);
      share<T>(weights);
      value_sums.template add<How, true>(upstream);
      share<T>(gradients);
      key_sums.template add<How, true>(queries);
      Strip<Depth> query_sums;
      query_sums.template add<How, false>(keys);
      query_sums.each([&](int half, int column, float value) {
        const i64 i = top + weights.row(half);
        if (i < s.queries) atomicAdd(dq.at(s.batch, head, i) + column, value * scale);
      });
    });
  }

  const auto write = [&](const Heads<T>& to, int half, int column, float value) {
    const i64 j = 64 * strip + Sums<64>::row(half);
    if (j < p.room) to.at(s.batch, kv_head, j)[column] = narrow<T>(value);
  };
  key_sums.each([&](int half, int column, float value) { write(dk, half, column, value * scale); });
  value_sums.each([&](int half, int column, float value) { write(dv, half, column, value); });
}
