// Which block of tiled attention takes which rows, which tiles it then meets, and which of their pairs count.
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

  // Calls load(stage, first row) and then body(stage, first row, mask, load_next) for each of the other side's tiles,
  // which take turns in two stages. The body calls load_next once its first products are under way, and `prepare` runs
  // while the first tile loads.
  template <class Load, class Prepare, class Body>
  DEVICE void each_tile(int head, const Load& load, const Prepare& prepare, const Body& body) const {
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
    prepare();
    for (int stage = 0; now.first >= 0; stage ^= 1) {
      const Visit then = next();
      finish_copies();
      body(stage, now.first, now.mask, [&] {
        if (then.first >= 0) load(stage ^ 1, then.first);
      });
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
