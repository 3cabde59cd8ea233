// The products that attention is made of, on tiles of 64 rows, by a block of four warps:
//   inner:  a bᵀ, over their width, into 64×64 sums
//   mix:    adds 64×64 weights, which are in registers, times a tile
//   outer:  adds aᵀ b, over their rows
// A Staged tile is bf16, in aligned pieces of eight, and is copied to shared memory once, while earlier ones are
// multiplied. Any other stays where it is, and passes through slabs.cuh for each product. Results may be read only
// after finish_products.
#pragma once

#include "slabs.cuh"

// (batch, head, row, column), dense in the last.
template <class T>
struct Heads {
  T* data;
  i64 batch, head, row;
  DEVICE T* at(i64 b, i64 h, i64 i) const { return data + b * batch + h * head + i * row; }
  DEVICE Heads from(i64 b, i64 h) const { return {at(b, h, 0), batch, head, row}; }
};
template <class T>
DEVICE Heads<T> heads(T* data, i64 batch, i64 head, i64 row) {
  return {data, batch, head, row};
}

// 64 rows of a result that is `Width` wide.
template <int Width, bool Staged>
struct Strip {
  static constexpr int kColumns = Staged || Width > 32 ? 64 : (Width > 8 ? 32 : 8);
  static constexpr int kParts = (Width + kColumns - 1) / kColumns;
  Sums<kColumns> parts[kParts];

  template <class Body>
  DEVICE void each(const Body& body) {
    UNROLL for (int part = 0; part < kParts; ++part) {
      parts[part].each([&](int half, int column, float& value) { body(half, part * kColumns + column, value); });
    }
  }
};

// Shared memory holds panels of 64×64. The 16-byte pieces of each row are shuffled by the row's number, which keeps
// a column in different banks, and is the order that Hopper's tensor cores read.
constexpr int kPanelBytes = 64 * 128;
DEVICE u8* piece_of(u8* panels, int row, int column) {
  return panels + column / 64 * kPanelBytes + row * 128 + (column / 8 ^ row) % 8 * 16;
}

// Rows [top, top + 64) of a head, of which those outside [first, last) read as 0, because padding may hold anything.
template <int Width, bool Staged, class T>
struct Tile {
  static constexpr int kPanels = (Width + 63) / 64;
  static constexpr int kBytes = Staged ? kPanels * kPanelBytes : 0;
  T* head;
  int stride, top, first, last;
  u8* memory;
  int columns = Width;  // those past it read as 0 too

  DEVICE bool has(int row) const { return top + row >= first && top + row < last; }
  DEVICE T* at(int row, int column) const { return head + column + i64{top + row} * stride; }

  // Starts to copy `count` columns from `left` on. They have arrived after finish_copies.
  DEVICE void copy_to(Slab& to, int left, int count) const {
    const bool even = kSame<T, float> && columns % 4 == 0 && (reinterpret_cast<u64>(head) | 4 * stride) % 16 == 0;
    _Pragma("unroll 1") for (int i = threadIdx.x * (even ? 4 : 1); i < 64 * count; i += kTileThreads * (even ? 4 : 1)) {
      float* place = &to.rows[i / count][i % count];
      const T* from = at(i / count, left + i % count);
      const bool exists = has(i / count) && left + i % count < columns;
      if constexpr (!kSame<T, float>)
        *place = exists ? widen(*from) : 0;
      else if (even)
        start_copy<16>(place, from, exists);
      else
        start_copy<4>(place, from, exists);
    }
  }

  // Calls body(shared, global, exists) for each of a thread's pieces.
  template <class Body>
  DEVICE void each_piece(const Body& body) const {
    UNROLL for (int i = 0; i < 4 * kPanels; ++i) {
      const int row = threadIdx.x / 8 + i % 4 * 16;
      const int column = threadIdx.x % 8 * 8 + i / 4 * 64;
      body(piece_of(memory, threadIdx.x / 8, column) + i % 4 * 2048, at(row, column),
           has(row) && (columns == 64 * kPanels || column < columns));
    }
  }

  // It has arrived after finish_copies.
  DEVICE void stage() const {
    if constexpr (Staged) each_piece([](u8* to, const T* from, bool exists) { start_copy<16>(to, from, exists); });
  }

  // To where products read it. Nothing may still be reading there.
  DEVICE void put(Strip<Width, Staged>& strip) const {
    if constexpr (Staged) {
      UNROLL for (int n = 0; n < 8 * kPanels; ++n) {
        const auto& four = strip.parts[n / 8].at[n % 8];
        UNROLL for (int half = 0; half < 2; ++half) reinterpret_cast<u32*>(
            piece_of(memory, Sums<64>::row(half), 8 * n))[threadIdx.x % 4] = pack(four[2 * half], four[2 * half + 1]);
      }
    } else {
      strip.each([&](int half, int column, float value) {
        if (has(Sums<64>::row(half)) && column < columns) *at(Sums<64>::row(half), column) = narrow<T>(value);
      });
    }
  }

  // The reverse, for a staged tile.
  DEVICE void get(Strip<Width, true>& strip) const {
    const int lane = threadIdx.x % 32;
    UNROLL for (int n = 0; n < 8 * kPanels; n += 2) {
      u32 pairs[4];
      load_matrices<false>(pairs, piece_of(memory, threadIdx.x / 32 * 16 + lane % 16, 8 * n + lane / 16 * 8));
      UNROLL for (int i = 0; i < 8; ++i) strip.parts[n / 8].at[n % 8 + i / 4][i % 4] =
          __uint_as_float(i % 2 == 0 ? pairs[i / 2] << 16 : pairs[i / 2] & 0xFFFF0000U);
    }
  }

  // As put, and on to global memory.
  DEVICE void write(Strip<Width, Staged>& strip) const {
    put(strip);
    if constexpr (Staged) {
      __syncthreads();
      each_piece([](const u8* from, T* to, bool exists) {
        if (exists) *reinterpret_cast<Quad<i32>*>(to) = *reinterpret_cast<const Quad<i32>*>(from);
      });
    }
  }
};

template <int Width, bool Staged, class T>
DEVICE Tile<Width, Staged, T> tile_of(const Heads<T>& head, int top, int first, int last, u8* memory) {
  return {head.data, static_cast<int>(head.row), top, first, last, memory};
}

// One step of 16 in the depth, by warps that each work alone. `a` is this warp's rows.
template <bool Across>
DEVICE void multiply_panel(Sums<64>& sums, const u32 (&a)[4], u8* b, int k) {
  const int lane = threadIdx.x % 32;
  UNROLL for (int n = 0; n < 8; n += 2) {
    u32 both[4];
    load_matrices<Across>(both, Across ? piece_of(b, k + lane % 16, 8 * n + lane / 16 * 8)
                                       : piece_of(b, 8 * n + lane / 16 * 8 + lane % 8, k + lane / 8 % 2 * 8));
    mma_bf16(sums.at[n], a, {both[0], both[1]});
    mma_bf16(sums.at[n + 1], a, {both[2], both[3]});
  }
}

// a bᵀ from shared memory. An operand that is `Across` is one panel, whose rows are the depth.
template <int Depth, bool Adds, bool AcrossA, bool AcrossB>
DEVICE void multiply_panels(Sums<64>& sums, u8* a, u8* b) {
#ifdef HEDDLE_WARP_GROUPS
  const auto at = [](u8* panels, bool across, int k) {
    return describe_panel(panels) + (across ? 128 * k : k / 64 * kPanelBytes + k % 64 * 2) / 16;
  };
  if (Adds) pin(sums.at);
  open_group_mma();
  group_mma<Adds, AcrossA, AcrossB>(sums.at, at(a, AcrossA, 0), at(b, AcrossB, 0));
  UNROLL for (int k = 16; k < Depth; k += 16)
      group_mma<true, AcrossA, AcrossB>(sums.at, at(a, AcrossA, k), at(b, AcrossB, k));
  close_group_mma();
#else
  const int lane = threadIdx.x % 32;
  const int top = threadIdx.x / 32 * 16;
  if (!Adds) sums.clear();
  UNROLL for (int k = 0; k < Depth; k += 16) {
    u32 own[4];
    load_matrices<AcrossA>(own, AcrossA ? piece_of(a, k + lane / 16 * 8 + lane % 8, top + lane / 8 % 2 * 8)
                                        : piece_of(a, top + lane % 16, k + lane / 16 * 8));
    multiply_panel<AcrossB>(sums, own, b, k);
  }
#endif
}

template <Math How, int Width, bool Staged, class T>
DEVICE void inner(Sums<64>& sums, const Tile<Width, Staged, T>& a, const Tile<Width, Staged, T>& b) {
  if constexpr (Staged) {
    multiply_panels<Width, false, false, false>(sums, a.memory, b.memory);
  } else {
    constexpr int kStep = Strip<Width, false>::kColumns;
    sums.clear();
    _Pragma("unroll 1") for (int left = 0; left < Width; left += kStep) {
      __syncthreads();
      a.copy_to(slab(0), left, kStep);
      b.copy_to(slab(1), left, kStep);
      finish_copies();
      multiply_slabs<How, false, false>(sums, minimum(Width - left, kStep));
    }
  }
}

// Adds the first slab, which the caller has just filled, times a tile.
template <Math How, bool Across, int Width, class T>
DEVICE void add_slab_times(Strip<Width, false>& strip, const Tile<Width, false, T>& rows) {
  constexpr int kColumns = Strip<Width, false>::kColumns;
  UNROLL for (int part = 0; part < Strip<Width, false>::kParts; ++part) {
    if (part > 0) __syncthreads();
    rows.copy_to(slab(1), part * kColumns, kColumns);
    finish_copies();
    multiply_slabs<How, Across, true>(strip.parts[part], minimum(rows.last - rows.top, 64));
  }
}

template <Math How, int Width, bool Staged, class T>
DEVICE void mix(Strip<Width, Staged>& strip, Sums<64>& weights, const Tile<Width, Staged, T>& rows) {
  if constexpr (Staged) {
    // Two neighbouring blocks of sums lie just as one left operand does.
    u32 packed[4][4];
    UNROLL for (int i = 0; i < 16; ++i) packed[i / 4][i % 4] =
        pack(weights.at[i / 2][i % 2 * 2], weights.at[i / 2][i % 2 * 2 + 1]);
#ifdef HEDDLE_WARP_GROUPS
    UNROLL for (auto& step : packed) pin(step);
    UNROLL for (auto& part : strip.parts) pin(part.at);
    open_group_mma();
    UNROLL for (int i = 0; i < 4 * Strip<Width, Staged>::kParts; ++i)
        group_mma(strip.parts[i / 4].at, packed[i % 4], describe_panel(rows.memory) + 128 * i);
    close_group_mma();
#else
    UNROLL for (int i = 0; i < 4 * Strip<Width, Staged>::kParts; ++i)
        multiply_panel<true>(strip.parts[i / 4], packed[i % 4], rows.memory + i / 4 * kPanelBytes, i % 4 * 16);
#endif
  } else {
    __syncthreads();
    weights.each(
        [&](int half, int column, float value) { slab(0).rows[weights.row(half)][column] = widen(narrow<T>(value)); });
    add_slab_times<How, false>(strip, rows);
  }
}

template <Math How, int Width, bool Staged, class T>
DEVICE void outer(Strip<Width, Staged>& strip, const Tile<64, Staged, T>& a, const Tile<Width, Staged, T>& b) {
  if constexpr (Staged) {
    UNROLL for (int part = 0; part < Strip<Width, Staged>::kParts; ++part)
        multiply_panels<64, true, true, true>(strip.parts[part], a.memory, b.memory + part * kPanelBytes);
  } else {
    __syncthreads();
    a.copy_to(slab(0), 0, 64);
    add_slab_times<How, true>(strip, b);
  }
}

#ifdef HEDDLE_WARP_GROUPS
DEVICE void pin(Sums<64>& sums) { pin(sums.at); }
template <int Width>
DEVICE void pin(Strip<Width, true>& strip) {
  UNROLL for (auto& part : strip.parts) pin(part);
}
#endif

// Waits for all products but the `Later` that were started last.
template <bool Staged, int Later = 0, class... Results>
DEVICE void finish_products([[maybe_unused]] Results&... results) {
#ifdef HEDDLE_WARP_GROUPS
  if constexpr (Staged) {
    wait_for_group_mma<Later>();
    (pin(results), ...);
  }
#endif
}
