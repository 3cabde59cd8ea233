// What generated programs are made of. A thread computes four neighbouring elements.
#pragma once

#include "common.cuh"

// Elements [i, i + count) of an operand. Unless its rows are `Ragged`, they lie in one row.
template <bool Ragged, class T, int Rank>
DEVICE void load(const T* data, const Layout<Rank>& layout, i64 i, int count, Wide<T> (&values)[4]) {
  if constexpr (Ragged) {
    UNROLL for (int k = 0; k < 4; ++k) values[k] = k < count ? widen(data[layout.offset(i + k)]) : Wide<T>{};
  } else {
    load_quad(data + layout.offset(i), layout.strides[Rank - 1], count, values);
  }
}

// The same for a counting buffer.
template <bool Ragged, int Rank>
DEVICE void load(i64 first, const Layout<Rank>& layout, i64 i, int /*count*/, i64 (&values)[4]) {
  UNROLL for (int k = 0; k < 4; ++k) values[k] =
      first + (Ragged ? layout.offset(i + k) : layout.offset(i) + k * layout.strides[Rank - 1]);
}

template <bool Ragged, class T, int Rank>
DEVICE void store(T* data, const Layout<Rank>& layout, i64 i, int count, const Wide<T> (&values)[4]) {
  if constexpr (Ragged) {
    UNROLL for (int k = 0; k < 4; ++k) {
      if (k < count) data[layout.offset(i + k)] = narrow<T>(values[k]);
    }
  } else {
    store_quad(data + layout.offset(i), layout.strides[Rank - 1], count, values);
  }
}

// The instructions that are not one operator or one library call.

template <class T>
DEVICE T remainder_of(T a, T b) {
  T rest;
  if constexpr (kReal<T>)
    rest = fmod(a, b);
  else
    rest = b == 0 || b == -1 ? 0 : a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class T>
DEVICE T floor_quotient(T a, T b) {
  if constexpr (kReal<T>) {
    return fabs(a / b) < infinity() && fabs(b) < infinity() ? rint((a - remainder_of(a, b)) / b) : floor(a / b);
  } else {
    if (b == 0 || b == -1) return static_cast<u64>(a) * b;
    return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
  }
}

DEVICE i64 integer_power(u64 base, i64 exponent) {
  if (exponent < 0 && base != 1 && base != ~u64{0}) return 0;
  u64 result = 1;
  for (u64 bits = exponent; bits != 0; bits >>= 1, base *= base) result *= (bits & 1) != 0 ? base : 1;
  return result;
}

// The same hash as the host's uniform_at.
DEVICE u32 mix(u32 x) {
  x = (x ^ x >> 16) * 0x21F0AAADU;
  x = (x ^ x >> 15) * 0x735A2D97U;
  return x ^ x >> 15;
}
DEVICE float uniform_at(u64 key, u64 counter) {
  const u64 keyed = key ^ counter;
  return static_cast<float>(mix(mix(static_cast<u32>(keyed)) + static_cast<u32>(keyed >> 32)) >> 8) * 0x1p-24F;
}

// `Program::run(arguments, i, count, result)` loads, computes and stores `count` elements from i.
template <class Program, class Source>
DEVICE void map(const Source& p, i64 thread, i64 size) {
  const i64 i = 4 * thread;
  typename Program::Result result[4];
  if (i < size) Program::run(p, i, static_cast<int>(minimum<i64>(size - i, 4)), result);
}

// One member's row of a table: its first block, its size, its words and its sizes.
struct Member {
  Checks checks;
  const i64* row;
  int words;

  DEVICE i64 word(int k) const { return row[2 + k]; }
  DEVICE i64 size(int k) const { return row[2 + words + k]; }
};

// One program over many sets of tensors, as an optimizer's update is. Each block searches for the member it is in.
template <class Program>
DEVICE void map_members(const Checks& checks, const i64* table, i64 members, i64 row_length, i64 words) {
  i64 low = 0;
  for (i64 high = members; high - low > 1;) {
    const i64 middle = (low + high) / 2;
    (table[middle * row_length] <= blockIdx.x ? low : high) = middle;
  }
  const i64* row = table + low * row_length;
  map<Program>(Arguments<Member>{{checks, row, static_cast<int>(words)}}, thread_number() - row[0] * blockDim.x,
               row[1]);
}

// Between a library's operand and the slot that stands in for it.
DEVICE void copy_bytes(u8* to, const u8* from, i64 bytes) {
  const i64 i = 16 * thread_number();
  if (i + 16 <= bytes && (reinterpret_cast<u64>(to) | reinterpret_cast<u64>(from)) % 16 == 0) {
    *reinterpret_cast<Quad<u32>*>(to + i) = *reinterpret_cast<const Quad<u32>*>(from + i);
  } else {
    for (i64 k = i; k < minimum(i + 16, bytes); ++k) to[k] = from[k];
  }
}
