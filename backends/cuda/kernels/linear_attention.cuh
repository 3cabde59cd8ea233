// Linear attention in chunks of up to 64 tokens: Y = tril(Q Kᵀ) V + Q S, then S += Kᵀ V. A block takes 64 columns of
// one head's values through one segment of its tokens. One launch sums each segment's own state, and a second starts
// each segment from the states before it and writes the results. A state is kept transposed, in registers.
#pragma once

#include "tiles.cuh"

enum class Scaled { nothing, keys, values };

template <class T>
struct Sequences {
  i64 heads, length, span, scales;  // a segment has `span` tokens, and a token `scales` numbers of its scale
  Heads<T> q, k, v, scale, y;
};

// `copies` has room for each block's state as an operand, unless tiles are staged. Those have no scale.
template <Math How, bool Staged, int Depth, int Width, Scaled Side, bool Outputs, class T>
DEVICE void attend_linearly(const Sequences<T>& s, float* totals, T* copies) {
  constexpr int kSlices = (Width + 63) / 64;
  using Keys = Tile<Depth, Staged, T>;
  using Values = Tile<64, Staged, T>;
  const u32 segments = (static_cast<u32>(s.length) - 1) / static_cast<u32>(s.span) + 1;
  const int left = blockIdx.x % kSlices * 64;
  const int segment = blockIdx.x / kSlices % segments;
  const int head = blockIdx.x / kSlices / segments % static_cast<u32>(s.heads);
  const int batch = blockIdx.x / kSlices / segments / static_cast<u32>(s.heads);
  const int begin = segment * s.span;
  const int end = minimum(begin + s.span, s.length);
  if (!Outputs && end == s.length) return;

  // Shared memory has two stages of k, v and perhaps q, and then the state.
  const auto slot = [](int stage) {
    return block_memory() + stage * ((Outputs ? 2 : 1) * Keys::kBytes + Values::kBytes);
  };
  const auto keys = [&](int stage, int top, int last) {
    return tile_of<Depth, Staged>(s.k.from(batch, head), top, 0, last, slot(stage));
  };
  const auto slice = [&](const Heads<T>& whole, int stage, int top, int last) {
    return Values{whole.at(batch, head, 0) + left,
                  static_cast<int>(whole.row),
                  top,
                  0,
                  last,
                  slot(stage) + Keys::kBytes,
                  Width % 64 == 0 ? 64 : minimum(Width - left, 64)};
  };
  const auto queries = [&](int stage, int top, int last) {
    return tile_of<Depth, Staged>(s.q.from(batch, head), top, 0, last, slot(stage) + Keys::kBytes + Values::kBytes);
  };
  const auto load = [&](int stage, int top) {
    keys(stage, top, end).stage();
    slice(s.v, stage, top, end).stage();
    if (Outputs) queries(stage, top, end).stage();
  };
  load(0, begin);

  // What an element of the state keeps of its weight from one token to a later one.
  const auto kept = [&](int half, int column, i64 from, i64 to) -> float {
    if constexpr (Side == Scaled::nothing) return 1;
    const i64 at = minimum<i64>(Side == Scaled::keys ? column : left + Sums<64>::row(half), s.scales - 1);
    const float rise = widen(s.scale.at(batch, head, to)[at]) - widen(s.scale.at(batch, head, from)[at]);
    return exp(rise < 0 ? rise : -rise);
  };
  Strip<Depth, Staged> state{};
  const auto each_total = [&](int other_segment, const auto& body) {
    float* total = totals + (blockIdx.x + i64{other_segment - segment} * kSlices) * (64 * Depth);
    state.each([&](int half, int column, float& value) {
      if (column < Depth) body(half, column, value, total[64 * column + Sums<64>::row(half)]);
    });
  };

  for (int earlier = 0; Outputs && earlier < segment; ++earlier) {
    each_total(earlier, [&](int half, int column, float& value, float total) {
      value += total * kept(half, column, (earlier + 1) * s.span - 1, begin);
    });
  }
  const Keys copy{copies + i64{blockIdx.x} * (64 * Depth), Depth, 0, 0, 64, slot(2)};

  for (int top = begin, count = 0, stage = 0; top < end; top += count, stage ^= 1) {
    count = minimum(64, end - top);
    if constexpr (Side != Scaled::nothing) {
      // Entry t says whether token top + t has another scale than the one before it.
      __shared__ bool rises[64];
      if (threadIdx.x < count) {
        const float* own = s.scale.at(batch, head, top + threadIdx.x);
        bool differs = false;
        for (i64 at = 0; top + threadIdx.x > begin && at < s.scales; ++at) differs |= own[at] != own[at - s.scale.row];
        rises[threadIdx.x] = differs;
      }
      __syncthreads();
      for (int t = 1; t < count; ++t) count = rises[t] ? t : count;
      if (rises[0]) state.each([&](int half, int column, float& value) { value *= kept(half, column, top - 1, top); });
    }
    if (Outputs) copy.put(state);
    finish_copies();
    const int last = top + count;
    if (last < end) load(stage ^ 1, last);

    Sums<64> weights;
    Strip<64, Staged> mixed;
    if constexpr (Outputs) {
      inner<How>(weights, queries(stage, top, last), keys(stage, top, last));
      inner<How>(mixed.parts[0], queries(stage, top, last), copy);
    }
    outer<How>(state, slice(s.v, stage, top, last), keys(stage, top, last));
    if constexpr (Outputs) {
      finish_products<Staged>(weights, mixed, state);
      weights.each([&](int half, int column, float& weight) { weight = column <= weights.row(half) ? weight : 0; });
      mix<How>(mixed, weights, slice(s.v, stage, top, last));
      finish_products<Staged>(mixed);
      __syncthreads();
      slice(s.y, stage, top, last).write(mixed);
    } else {
      finish_products<Staged>(state);
    }
  }
  if (!Outputs) each_total(segment, [](int, int, float value, float& total) { total = value; });
}
