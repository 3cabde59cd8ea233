// What every kernel shares: element types, arguments, layouts and errors in the data. The files in this folder are
// built into the library as text and compiled by NVRTC when first needed, so they include no header of the toolkit's.
#pragma once

#include "report.cuh"

using i64 = long long;
using u64 = unsigned long long;
using i32 = int;
using u32 = unsigned;
using u8 = unsigned char;
using f32 = float;
using f64 = double;
struct bf16 {
  unsigned short bits;
};
struct boolean {
  u8 byte;
};

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

constexpr i64 kHighestInteger = 0x7FFFFFFFFFFFFFFF;
constexpr i64 kLowestInteger = -kHighestInteger - 1;
DEVICE float infinity() { return __uint_as_float(0x7F800000U); }

// An element as the type that arithmetic on it is done in.
DEVICE bool widen(boolean x) { return x.byte != 0; }
DEVICE i64 widen(u8 x) { return x; }
DEVICE i64 widen(i32 x) { return x; }
DEVICE i64 widen(i64 x) { return x; }
DEVICE float widen(bf16 x) { return __uint_as_float(u32{x.bits} << 16); }
DEVICE float widen(float x) { return x; }
DEVICE double widen(double x) { return x; }

template <class T>
using Wide = decltype(widen(T{}));

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;
template <class T>
constexpr bool kReal = kSame<T, float> || kSame<T, double>;

// The reverse, from any of those types.
template <class T, class From>
DEVICE T narrow(From x) {
  if constexpr (kSame<T, boolean>) {
    return {static_cast<u8>(x != From{0})};
  } else if constexpr (kSame<T, bf16>) {
    const auto value = static_cast<float>(x);
    const u32 bits = __float_as_uint(value);
    return {static_cast<unsigned short>(value != value ? 0x7FC0U : (bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16)};
  } else if constexpr (kReal<From> && !kReal<T>) {
    return static_cast<T>(x >= From{-0x1p63} && x < From{0x1p63} ? static_cast<i64>(x) : kLowestInteger);
  } else {
    return static_cast<T>(x);
  }
}

// A NaN in either operand wins.
template <class T>
DEVICE T minimum(T a, T b) {
  return a < b || a != a ? a : b;
}
template <class T>
DEVICE T maximum(T a, T b) {
  return a > b || a != a ? a : b;
}

DEVICE i64 thread_number() { return i64{blockIdx.x} * blockDim.x + threadIdx.x; }

// Indices are always 64-bit. The hardware's division takes a short way when both numbers fit in 32.
template <int Rank>
struct Layout {
  i64 shape[Rank], strides[Rank];

  DEVICE i64 offset(u64 index) const {
    i64 place = 0;
    UNROLL for (int d = Rank - 1; d > 0; --d) {
      const u64 rest = index / static_cast<u64>(shape[d]);
      place += (index - rest * shape[d]) * strides[d];
      index = rest;
    }
    return place + index * strides[0];
  }
};

// Four neighbouring elements move as one access where they are aligned, which each thread checks for itself,
// because a view's offset is an argument and may differ from run to run.
template <class T>
struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) Quad {
  T at[4];
};

template <class T>
DEVICE bool is_quad(const T* first, i64 stride, int count) {
  return count == 4 && stride == 1 && reinterpret_cast<u64>(first) % alignof(Quad<T>) == 0;
}

// Values past `count` are 0.
template <class T>
DEVICE void load_quad(const T* first, i64 stride, int count, Wide<T> (&values)[4]) {
  if (is_quad(first, stride, count)) {
    const Quad<T> quad = *reinterpret_cast<const Quad<T>*>(first);
    UNROLL for (int k = 0; k < 4; ++k) values[k] = widen(quad.at[k]);
  } else {
    UNROLL for (int k = 0; k < 4; ++k) values[k] = k < count ? widen(first[k * stride]) : Wide<T>{};
  }
}

template <class T>
DEVICE void store_quad(T* first, i64 stride, int count, const Wide<T> (&values)[4]) {
  Quad<T> quad;
  UNROLL for (int k = 0; k < 4; ++k) quad.at[k] = narrow<T>(values[k]);
  if (is_quad(first, stride, count)) {
    *reinterpret_cast<Quad<T>*>(first) = quad;
  } else {
    UNROLL for (int k = 0; k < 4; ++k) {
      if (k < count) first[k * stride] = quad.at[k];
    }
  }
}

// Errors in the data. The first thread to raise the flag writes the report, and assigns are skipped while it is up.
struct Checks {
  i32* flag;
  Report* report;
  const char* op;

  DEVICE bool failed() const { return *flag != 0; }

  DEVICE void raise(const char* complaint, i64 value, i64 limit, bool real) const {
    if (atomicExch(flag, 1) == 0) *report = {op, complaint, value, limit, real};
  }

  template <class T>
  DEVICE T check(T value, bool ok, i64 complaint) const {
    if (!ok)
      raise(reinterpret_cast<const char*>(complaint), kReal<T> ? __double_as_longlong(value) : static_cast<i64>(value),
            0, kReal<T>);
    return value;
  }

  // A safe index to go on with.
  DEVICE i64 index(i64 value, i64 size) const {
    if (value >= 0 && value < size) return value;
    raise(nullptr, value, size, false);
    return 0;
  }
};

// An address, an offset or a host number. In a graph, one that changes from run to run is read from a table.
struct Word {
  i64 value;
  const i64* changing;
};

// Reads a kernel's arguments, from wherever `Source` keeps its words and its sizes.
template <class Source>
struct Arguments : Source {
  template <class T>
  DEVICE T* pointer(int k) const {
    return reinterpret_cast<T*>(this->word(k));
  }
  DEVICE double real(int k) const { return __longlong_as_double(this->word(k)); }

  template <int Rank>
  DEVICE Layout<Rank> layout(int k) const {
    Layout<Rank> result;
    UNROLL for (int d = 0; d < Rank; ++d) {
      result.shape[d] = this->size(k + d);
      result.strides[d] = this->size(k + Rank + d);
    }
    return result;
  }
};

// Every kernel takes one of these and nothing else.
template <int Words, int Sizes>
struct Parameters {
  Checks checks;
  Word words[Words];
  i64 sizes[Sizes];

  DEVICE i64 word(int k) const { return words[k].changing != nullptr ? *words[k].changing : words[k].value; }
  DEVICE i64 size(int k) const { return sizes[k]; }
};

#ifndef KERNEL
#define KERNEL(threads, words, sizes) \
  extern "C" __global__ void __launch_bounds__(threads) kernel(const Arguments<Parameters<words, sizes>> p)
#endif
