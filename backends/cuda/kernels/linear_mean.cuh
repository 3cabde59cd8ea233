// Linear attention with its feature map and its division, in bf16, so that neither makes a pass over memory of its own.
// A block takes one segment of one head in chunks of 64 tokens. With Q = φ(q), K = φ(k) and T the totals:
//   N = tril(Q Kᵀ) V + Q S     T = tril(Q Kᵀ) 1 + Q z + ε     Y = N / T     then S += Kᵀ V and z += Kᵀ 1
// Backward, dN = dY / T, dT = -dN·Y and G = tril(dN Vᵀ + dT). Some blocks walk forward again, and others walk back:
//   dQ = G K + dN Sᵀ + dT zᵀ
//   dK = Gᵀ Q + V Rᵀ + rᵀ      dV = tril(Q Kᵀ)ᵀ dN + K R                    then R += Qᵀ dN and r += Qᵀ dT
// In either direction, an earlier launch sums each segment's own state.
#pragma once

#include "tiles.cuh"

struct Tokens {
  i64 heads, length, span;
  Heads<bf16> q, k, v;
  float *totals, *sums;
  Heads<bf16> dy;
  float *dtotals, *later_sums;
};

using Panel = Tile<64, true, bf16>;
using Chunk = Strip<64, true>;

// S and z, or R and r. Every row of `vector` is the same.
struct State {
  static constexpr int kFloats = 65 * 64;
  Chunk matrix{}, vector{};

  // Starts to add a chunk, in which token j has weight(j) in the vector.
  template <class Weight>
  DEVICE void add(const Panel& features, const Panel& values, const Weight& weight) {
    Sums<64> weights;
    weights.each([&](int, int token, float& own) { own = weight(token); });
    mix<Math::bf16>(vector, weights, features);
    outer<Math::bf16>(matrix, features, values);
  }

  DEVICE void add_stored(const float* stored) {
    UNROLL for (int n = 0; n < 8; ++n) {
      const Quad<float> quad = load_quad<true>(stored + 4 * (kTileThreads * n + threadIdx.x), 4);
      UNROLL for (int i = 0; i < 4; ++i) matrix.parts[0].at[n][i] += quad[i];
    }
    vector.each([&](int, int column, float& value) { value += stored[64 * 64 + column]; });
  }

  DEVICE void store(float* stored) {
    UNROLL for (int n = 0; n < 8; ++n)
        store_quad<true>(stored + 4 * (kTileThreads * n + threadIdx.x), 4, matrix.parts[0].at[n]);
    vector.each([&](int half, int column, float value) {
      if (Sums<64>::row(half) == 0) stored[64 * 64 + column] = value;
    });
  }
};

struct Segment {
  DEVICE Segment(const Tokens& tokens, u32 walk)
      : t(tokens),
        count((static_cast<u32>(t.length) - 1) / static_cast<u32>(t.span) + 1),
        number(walk % count),
        unit(walk / count),
        begin(number * t.span),
        end(minimum(begin + t.span, t.length)) {}

  // Shared memory has two stages of a total and its gradient for each token, and then the panels.
  static DEVICE float* numbers(int stage) { return reinterpret_cast<float*>(block_memory()) + 128 * stage; }
  DEVICE Panel panel(const Heads<bf16>& x, int width, int top, int place) const {
    const u32 heads = t.heads;
    return {x.at(unit / heads, unit % heads, 0),
            static_cast<int>(x.row),
            top,
            0,
            end,
            block_memory() + 1024 + place * kPanelBytes,
            width};
  }
  DEVICE i64 flat(int token) const { return unit * t.length + token; }
  DEVICE float* state_in(float* all, int segment) const { return all + (i64{unit} * count + segment) * State::kFloats; }

  DEVICE void stage_numbers(int stage, int top) const {
    const int token = top + threadIdx.x % 64;
    start_copy<4>(numbers(stage) + threadIdx.x, (threadIdx.x < 64 ? t.totals : t.dtotals) + flat(token), token < end);
  }

  // Calls load(stage, top) and later body(stage, top) for each chunk, and `prepare` while the first one loads.
  template <bool Back, class Load, class Prepare, class Body>
  DEVICE void each_chunk(const Load& load, const Prepare& prepare, const Body& body) const {
    constexpr int kStep = Back ? -64 : 64;
    const auto exists = [&](int top) { return top >= begin && top < end; };
    int top = Back ? (end - 1) / 64 * 64 : begin;
    load(0, top);
    prepare();
    for (int stage = 0; exists(top); top += kStep, stage ^= 1) {
      finish_copies();
      if (exists(top + kStep)) load(stage ^ 1, top + kStep);
      body(stage, top);
    }
  }

  const Tokens& t;
  u32 count, number, unit;
  int begin, end;
};

template <int Depth, int Width, class Features>
struct LinearMean {
  static constexpr Math kHow = Math::bf16;

  // A warp changes only its own rows of a panel, so the others see them after share_writes.
  static DEVICE Chunk map_features(const Panel& from, const Panel& to) {
    Chunk x;
    from.get(x);
    x.each([&](int half, int column, float& value) {
      value = from.has(Sums<64>::row(half)) && (Depth == 64 || column < Depth) ? Features::of(value).value : 0;
    });
    to.put(x);
    return x;
  }

  // From dY to dN.
  static DEVICE Chunk divide(const Panel& dy, const float* totals) {
    const auto inverse = [&](int row) { return dy.has(row) ? fast_inverse(totals[row]) : 0; };
    const float inverses[2] = {inverse(Sums<64>::row(0)), inverse(Sums<64>::row(1))};
    Chunk x;
    dy.get(x);
    x.each([&](int half, int, float& value) { value *= inverses[half]; });
    dy.put(x);
    return x;
  }

  // Multiplies by the slope at x, and goes out through x's panel.
  static DEVICE void write_gradient(Chunk& gradient, const Panel& x, const Panel& out) {
    Chunk at;
    x.get(at);
    gradient.parts[0].each([](int, int, float& value, float input) { value *= Features::of(input).slope; },
                           at.parts[0]);
    out.write(gradient);
  }

  static DEVICE void times_state(Chunk& result, const Panel& features, const Panel& state) {
    multiply_panels<Depth, false, false, true>(result.parts[0], features.memory, state.memory);
  }

  static DEVICE void sum_segment(const Tokens& t, float /*epsilon*/) {
    const Segment s(t, blockIdx.x);
    if (s.end == t.length) return;
    const auto k = [&](int stage, int top) { return s.panel(t.k, Depth, top, stage); };
    const auto v = [&](int stage, int top) { return s.panel(t.v, Width, top, 2 + stage); };
    State state;
    const auto load = [&](int stage, int top) { k(stage, top).stage(), v(stage, top).stage(); };
    const auto add_chunk = [&](int stage, int top) {
      map_features(k(stage, top), k(stage, top));
      share_writes();
      state.add(k(stage, top), v(stage, top), [](int) { return 1; });
      finish_products<true>(state.matrix, state.vector);
    };
    s.each_chunk<false>(
        load, [] {}, add_chunk);
    state.store(s.state_in(t.sums, s.number));
  }

  static DEVICE void forward(const Tokens& t, Heads<bf16> y, float epsilon) {
    const Segment s(t, gridDim.x - 1 - blockIdx.x);  // the cache still holds the last ones
    const auto q = [&](int stage, int top) { return s.panel(t.q, Depth, top, stage); };
    const auto k = [&](int stage, int top) { return s.panel(t.k, Depth, top, 2 + stage); };
    const auto v = [&](int stage, int top) { return s.panel(t.v, Width, top, 4 + stage); };
    const Panel copy = s.panel(t.v, Width, 0, 6);
    State state;
    const auto load = [&](int stage, int top) { q(stage, top).stage(), k(stage, top).stage(), v(stage, top).stage(); };
    const auto prepare = [&] {
      for (int earlier = 0; earlier < s.number; ++earlier) state.add_stored(s.state_in(t.sums, earlier));
    };
    s.each_chunk<false>(load, prepare, [&](int stage, int top) {
      float totals[2] = {};
      map_features(k(stage, top), k(stage, top));
      Chunk queries = map_features(q(stage, top), q(stage, top));
      queries.parts[0].each([&](int half, int, float feature, float z) { totals[half] += feature * z; },
                            state.vector.parts[0]);
      copy.put(state.matrix);
      share_writes();
      Sums<64> weights;
      Chunk mixed;
      inner<kHow>(weights, q(stage, top), k(stage, top));
      times_state(mixed, q(stage, top), copy);
      state.add(k(stage, top), v(stage, top), [](int) { return 1; });
      finish_products<true>(weights, mixed, state.matrix, state.vector);
      weights.each([&](int half, int column, float& weight) {
        weight = column <= weights.row(half) ? widen(narrow<bf16>(weight)) : 0;
        totals[half] += weight;
      });
      mix<kHow>(mixed, weights, v(stage, top));
      UNROLL for (int half = 0; half < 2; ++half) {
        const int token = top + weights.row(half);
        totals[half] = sum_of_row(totals[half]) + epsilon;
        if (token < s.end && threadIdx.x % 4 == 0) t.totals[s.flat(token)] = totals[half];
        totals[half] = fast_inverse(totals[half]);
      }
      finish_products<true>(mixed);
      mixed.each([&](int half, int, float& value) { value *= totals[half]; });
      s.panel(y, Width, top, 7).write(mixed);
    });
  }

  // It also works out dT.
  static DEVICE void sum_segment_back(const Tokens& t, Heads<bf16> output) {
    const Segment s(t, blockIdx.x);
    const auto q = [&](int stage, int top) { return s.panel(t.q, Depth, top, stage); };
    const auto dy = [&](int stage, int top) { return s.panel(t.dy, Width, top, 2 + stage); };
    const auto y = [&](int stage, int top) { return s.panel(output, Width, top, 4 + stage); };
    const auto load = [&](int stage, int top) {
      q(stage, top).stage(), dy(stage, top).stage(), y(stage, top).stage();
      if (threadIdx.x < 64) s.stage_numbers(stage, top);
    };
    State state;
    const auto add_chunk = [&](int stage, int top) {
      float* const dtotals = s.numbers(stage) + 64;
      float sums[2] = {};
      Chunk means;
      y(stage, top).get(means);
      // Rounded as the products will read it, so that G is 0 where a value equals the mean.
      Chunk divided = divide(dy(stage, top), s.numbers(stage));
      divided.parts[0].each([&](int half, int, float dn, float mean) { sums[half] -= widen(narrow<bf16>(dn)) * mean; },
                            means.parts[0]);
      UNROLL for (int half = 0; half < 2; ++half) {
        const int row = Sums<64>::row(half);
        const float sum = sum_of_row(sums[half]);
        if (threadIdx.x % 4 == 0) dtotals[row] = sum;
        if (threadIdx.x % 4 == 0 && top + row < s.end) t.dtotals[s.flat(top + row)] = sum;
      }
      map_features(q(stage, top), q(stage, top));
      share_writes();
      state.add(q(stage, top), dy(stage, top), [&](int token) { return dtotals[token]; });
      finish_products<true>(state.matrix, state.vector);
    };
    s.each_chunk<false>(
        load, [] {}, add_chunk);
    state.store(s.state_in(t.later_sums, s.number));
  }

  static DEVICE void backward(const Tokens& t, Heads<bf16> dq, Heads<bf16> dk, Heads<bf16> dv) {
    const Segment s(t, (gridDim.x - 1 - blockIdx.x) / 2);
    const auto q = [&](int stage, int top) { return s.panel(t.q, Depth, top, stage); };
    const auto k = [&](int stage, int top) { return s.panel(t.k, Depth, top, 2 + stage); };
    const auto v = [&](int stage, int top) { return s.panel(t.v, Width, top, 4 + stage); };
    const auto dn = [&](int stage, int top) { return s.panel(t.dy, Width, top, 6 + stage); };
    const Panel copy = s.panel(t.v, Width, 0, 8);
    const Panel keys = s.panel(t.k, Depth, 0, 9);
    const auto load = [&](int stage, int top) {
      q(stage, top).stage(), k(stage, top).stage(), v(stage, top).stage(), dn(stage, top).stage();
      s.stage_numbers(stage, top);
    };
    State state;
    const auto begin_chunk = [&](int stage, int top) {
      map_features(k(stage, top), keys);
      divide(dn(stage, top), s.numbers(stage));
      copy.put(state.matrix);
      share_writes();
    };

    if (blockIdx.x % 2 == 1) {
      const auto prepare = [&] {
        for (int earlier = 0; earlier < s.number; ++earlier) state.add_stored(s.state_in(t.sums, earlier));
      };
      return s.each_chunk<false>(load, prepare, [&](int stage, int top) {
        begin_chunk(stage, top);
        const float dtotals[2] = {s.numbers(stage)[64 + Sums<64>::row(0)], s.numbers(stage)[64 + Sums<64>::row(1)]};
        Sums<64> g;
        Chunk sums;
        inner<kHow>(g, dn(stage, top), v(stage, top));
        inner<kHow>(sums.parts[0], dn(stage, top), copy);
        finish_products<true>(g, sums);
        g.each(
            [&](int half, int column, float& value, float& sum, float z) {
              value = column <= g.row(half) ? value + dtotals[half] : 0;
              sum += dtotals[half] * z;
            },
            sums.parts[0], state.vector.parts[0]);
        mix<kHow>(sums, g, keys);
        state.add(keys, v(stage, top), [](int) { return 1; });
        finish_products<true>(sums, state.matrix, state.vector);
        write_gradient(sums, q(stage, top), s.panel(dq, Depth, top, stage));
      });
    }

    const auto prepare = [&] {
      for (int later = s.number + 1; later < s.count; ++later) state.add_stored(s.state_in(t.later_sums, later));
    };
    s.each_chunk<true>(load, prepare, [&](int stage, int top) {
      map_features(q(stage, top), q(stage, top));
      begin_chunk(stage, top);
      const float* dtotals = s.numbers(stage) + 64;
      Sums<64> weights;
      Chunk sums;
      inner<kHow>(weights, keys, q(stage, top));
      times_state(sums, keys, copy);
      finish_products<true>(weights, sums);
      weights.each([&](int half, int column, float& weight) { weight = column >= weights.row(half) ? weight : 0; });
      mix<kHow>(sums, weights, dn(stage, top));
      inner<kHow>(weights, v(stage, top), dn(stage, top));
      finish_products<true, 1>(sums);
      s.panel(dv, Width, top, 10).write(sums);

      inner<kHow>(sums.parts[0], v(stage, top), copy);
      finish_products<true>(weights, sums);
      weights.each(
          [&](int half, int column, float& g, float& sum, float r) {
            g = column >= weights.row(half) ? g + dtotals[column] : 0;
            sum += r;
          },
          sums.parts[0], state.vector.parts[0]);
      mix<kHow>(sums, weights, q(stage, top));
      state.add(q(stage, top), dn(stage, top), [&](int token) { return dtotals[token]; });
      finish_products<true>(sums, state.matrix, state.vector);
      write_gradient(sums, k(stage, top), s.panel(dk, Depth, top, 2 + stage));
    });
  }
};
