// Linear attention in chunks of up to 64 tokens: Y = tril(Q Kᵀ) V + Q S, then S += Kᵀ V. A block takes 64 columns of
// one head's values through one segment of its tokens. One launch sums each segment's own state, and a second starts
// each segment from the states before it and writes the results. A state is kept transposed, in global memory.
#pragma once

#include "attention.cuh"

enum class Scaled { nothing, keys, values };

struct Sequences {
  i64 heads, length, span, scales;  // a segment has `span` tokens, and a token `scales` numbers of its scale
  Heads<float> q, k, v, scale, y;
};

template <Math How, int Depth, int Width, Scaled Side, bool Outputs>
DEVICE void attend_linearly(const Sequences& s, const float* totals, float* states) {
  constexpr int kSlices = (Width + 63) / 64;
  constexpr int kState = 64 * Depth;
  const u32 segments = (s.length + s.span - 1) / s.span;
  const i64 segment = blockIdx.x % segments;
  const int left = blockIdx.x / segments % kSlices * 64;
  const i64 head = blockIdx.x / segments / kSlices % s.heads;
  const i64 batch = blockIdx.x / segments / kSlices / s.heads;
  const i64 begin = segment * s.span;
  const i64 end = minimum(begin + s.span, s.length);
  float* state = states + i64{blockIdx.x} * kState;

  // What an element of the state keeps of its weight from one token to a later one.
  const auto kept = [&](int element, i64 from, i64 to) -> float {
    if constexpr (Side == Scaled::nothing) return 1;
    const i64 at = minimum<i64>(Side == Scaled::keys ? element % Depth : left + element / Depth, s.scales - 1);
    const float rise = s.scale.at(batch, head, to)[at] - s.scale.at(batch, head, from)[at];
    return exp(rise < 0 ? rise : -rise);
  };
  for (int element = threadIdx.x; element < kState; element += kTileThreads) {
    float sum = 0;
    for (i64 earlier = 0; Outputs && earlier < segment; ++earlier)
      sum += totals[(blockIdx.x - segment + earlier) * kState + element] *
             kept(element, (earlier + 1) * s.span - 1, begin);
    state[element] = sum;
  }

  for (i64 top = begin, count = 0; top < end; top += count) {
    count = minimum<i64>(64, end - top);
    __syncthreads();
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
      for (int element = threadIdx.x; rises[0] && element < kState; element += kTileThreads)
        state[element] *= kept(element, top - 1, top);
      __syncthreads();
    }
    const auto keys = band<Depth>(s.k, batch, head, top, 0, top + count);
    const auto values = band<Width>(s.v, batch, head, top, 0, top + count);
    const auto fetch_values = [&](int k, int, int line, int along, float(&quad)[4]) {
      values.fetch(k + line, left + along, quad);
    };

    if constexpr (Outputs) {
      const auto queries = band<Depth>(s.q, batch, head, top, 0, top + count);
      Sums<64> weights = inner_products<How>(queries, keys);
      weights.each([&](int half, int column, float& weight) { weight = column <= weights.row(half) ? weight : 0; });
      share<float>(weights);
      Sums<64> mixed = inner_products<How>(queries, Band<Depth, float>{state, Depth, 0, 64});
      multiply_tile<How, false>(mixed, 0, 64, fetch_square<false>(), fetch_values);
      mixed.each([&](int half, int column, float value) {
        if (mixed.row(half) < count && left + column < Width)
          s.y.at(batch, head, top + mixed.row(half))[left + column] = value;
      });
    }
    for (int first = 0; first < Depth; first += 64) {
      Sums<64> added;
      multiply_tile<How, false>(added, 0, 64, fetch_values, [&](int k, int, int line, int along, float(&quad)[4]) {
        keys.fetch(k + line, first + along, quad);
      });
      added.each([&](int half, int column, float value) {
        if (first + column < Depth) state[added.row(half) * Depth + first + column] += value;
      });
    }
  }
}
