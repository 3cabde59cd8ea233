// Folds (outer, length, inner) over its length. A block's 256 threads are laid out as slabs × down × across, with
// `across` along the inner dimension, so that reads are coalesced whichever dimension is folded. When there are too
// few results to fill the device, the length is cut into chunks, and a second launch folds their totals.
#pragma once

#include "map.cuh"

enum class Fold { sum, prod, max, min, argmax, argmin };

template <Fold How, class T, bool Placed = How == Fold::argmax || How == Fold::argmin>
struct Total {
  T value;

  static DEVICE Total of(T value, i64 /*place*/) { return {value}; }
  static DEVICE Total none() {
    if constexpr (How == Fold::sum || How == Fold::prod)
      return {T{How == Fold::prod}};
    else if constexpr (kReal<T>)
      return {How == Fold::max ? -infinity() : infinity()};
    else
      return {How == Fold::max ? kLowestInteger : kHighestInteger};
  }
  DEVICE void take(const Total& other) {
    if constexpr (How == Fold::max)
      value = maximum(value, other.value);
    else if constexpr (How == Fold::min)
      value = minimum(value, other.value);
    else if constexpr (kReal<T>)
      value = How == Fold::sum ? value + other.value : value * other.value;
    else
      value = How == Fold::sum ? static_cast<u64>(value) + other.value : static_cast<u64>(value) * other.value;
  }
  DEVICE T result() const { return value; }
};

// Ties go to the earlier place, so the order in which totals meet does not matter.
template <Fold How, class T>
struct Total<How, T, true> {
  T value;
  i64 place;

  static DEVICE Total of(T value, i64 place) { return {value, place}; }
  static DEVICE Total none() {
    return {Total < How == Fold::argmax ? Fold::max : Fold::min, T > ::none().value, kHighestInteger};
  }
  static DEVICE bool beats(T a, T b) { return (How == Fold::argmax ? a > b : a < b) || (a != a && b == b); }
  DEVICE void take(const Total& other) {
    if (beats(other.value, value) || (other.place < place && !beats(value, other.value))) *this = other;
  }
  DEVICE i64 result() const { return place; }
};

struct Tiling {
  i64 outer, length, inner;
  i64 across, down;  // as powers of two
  Divisor strips, chunks;
  i64 span;  // of a chunk
};

// A Reader has load(p, i, count), and then fold(p, i, count, place, step, totals), where the elements' places are
// place + k step. With one chunk the results go to `out`, and otherwise the totals go to `partial`, as (outer, chunks,
// inner). A thread reads `Width` elements at once, 1 or 4: along the length in `Rows`, where inner is 1, and otherwise
// across.
template <class Reader, int Quads, bool Rows, int Width, class Source, class Sum, class Out>
DEVICE void fold(const Source& p, const Tiling& t, Sum* partial, Out* out) {
  const i64 inner = Rows ? 1 : t.inner;
  const int across_bits = Rows ? 0 : t.across;
  const int across = 1 << across_bits;
  const int down = 1 << t.down;
  const int lane = threadIdx.x >> across_bits & (down - 1);
  const i64 chunks = t.chunks.value;
  i64 block = blockIdx.x;
  const i64 column = Rows ? 0 : (t.strips.take_from(block) * across + (threadIdx.x & (across - 1))) * Width;
  const i64 chunk = t.chunks.take_from(block);
  const i64 outer = (256 * block + threadIdx.x) >> (across_bits + t.down);
  const bool active = outer < t.outer && column < inner;

  Sum totals[4] = {Sum::none(), Sum::none(), Sum::none(), Sum::none()};
  const int step = Rows ? Width : 1;
  const i64 end = active ? minimum((chunk + 1) * t.span, t.length) : 0;
  for (i64 first = chunk * t.span + lane * step; first < end; first += Quads * down * step) {
    const auto place = [&](int q) { return first + q * down * step; };
    const auto element = [&](int q) { return (outer * t.length + place(q)) * inner + column; };
    Reader readers[Quads];
    UNROLL for (int q = 0; q < Quads; ++q) readers[q].load(p, element(q), place(q) < end ? Width : 0);
    UNROLL for (int q = 0; q < Quads; ++q) {
      if (place(q) < end) readers[q].fold(p, element(q), Width, place(q), Rows ? 1 : 0, totals);
    }
  }
  UNROLL for (int k = 1; k < 4; ++k) {
    if (Rows) totals[0].take(totals[k]);
  }

  const int kept = Rows ? 1 : Width;
  __shared__ Sum shared[4][256];
  for (int half = down / 2; half > 0; half /= 2) {
    UNROLL for (int k = 0; k < 4; ++k) {
      if (k < kept && lane >= half && lane < 2 * half) shared[k][threadIdx.x] = totals[k];
    }
    __syncthreads();
    UNROLL for (int k = 0; k < 4; ++k) {
      if (k < kept && lane < half) totals[k].take(shared[k][threadIdx.x + half * across]);
    }
  }
  UNROLL for (int k = 0; k < 4; ++k) {
    if (!active || lane > 0 || k >= kept) continue;
    if (chunks == 1)
      out[outer * inner + column + k] = narrow<Out>(totals[k].result());
    else
      partial[(outer * chunks + chunk) * inner + column + k] = totals[k];
  }
}

// The type in which a program's results are folded. Bools are counted as integers.
template <class T>
using Folded = decltype(T{} + i64{});

template <class Program, class Sum>
struct ProgramReader : Program {
  template <class Source>
  DEVICE void fold(const Source& p, i64 i, int count, i64 place, int step, Sum (&totals)[4]) {
    typename Program::Result values[4];
    this->run(p, i, count, values);
    UNROLL for (int k = 0; k < 4; ++k) {
      if (k < count) totals[k].take(Sum::of(values[k], place + k * step));
    }
  }
};

template <Fold How, class Program, int Quads, bool Rows, int Width, class Source, class Out>
DEVICE void reduce(const Source& p, const Tiling& tiling, void* partial, Out* out) {
  using Sum = Total<How, Folded<typename Program::Result>>;
  fold<ProgramReader<Program, Sum>, Quads, Rows, Width>(p, tiling, static_cast<Sum*>(partial), out);
}

template <class Sum>
struct ChunkReader {
  Sum read[4];

  DEVICE void load(const Sum* partial, i64 i, int count) {
    UNROLL for (int k = 0; k < 4; ++k) read[k] = k < count ? partial[i + k] : Sum::none();
  }
  DEVICE void fold(const Sum*, i64, int, i64, int, Sum (&totals)[4]) {
    UNROLL for (int k = 0; k < 4; ++k) totals[k].take(read[k]);
  }
};

template <Fold How, class Result, bool Rows, int Width, class Out>
DEVICE void reduce_chunks(const Tiling& tiling, void* partial, Out* out) {
  using Sum = Total<How, Folded<Result>>;
  fold<ChunkReader<Sum>, 4, Rows, Width>(static_cast<const Sum*>(partial), tiling, static_cast<Sum*>(nullptr), out);
}
