// What kernels/hardware.cuh adds on Hopper. A product runs only when it is waited for, so one whose sums are read too
// early, or whose operands are overwritten too early, goes wrong here as it might there.
#pragma once

#define HEDDLE_WARP_GROUPS

// An operand in shared memory, from the PTX ISA's "Matrix Descriptor Format", with the 128-byte swizzle.
struct ShimPanel {
  unsigned long long descriptor;
  bool across;

  float at(int row, int k) const {
    const auto place = static_cast<unsigned>(16 * descriptor) + (across ? 128 * k + 2 * row : 128 * row + 2 * k);
    const auto* element = reinterpret_cast<const unsigned short*>(block_memory() + (place ^ (place >> 7 & 7U) << 4));
    return bits_as<float>(unsigned{*element} << 16);
  }
};

// A thread's share of one product, and its products that have started.
struct ShimProduct {
  float (*c)[4];
  bool adds, has_rows;
  ShimPanel a, b;
  float rows[2][16];  // of a, if that came in registers
  int group;
};
struct ShimProducts {
  ShimProduct started[48];
  int count, closed;
};
inline ShimProducts& shim_products() {
  static ShimProducts all[128];
  return all[threadIdx.x];
}
inline ShimProduct& shim_start(ShimProduct product) {
  ShimProducts& own = shim_products();
  if (own.count == 48) __builtin_trap();
  product.group = own.closed;
  return own.started[own.count++] = product;
}

inline unsigned long long describe_panel(const void* start) {
  return (static_cast<const unsigned char*>(start) - block_memory()) / 16;
}

template <bool Adds, bool AcrossA, bool AcrossB>
void group_mma(float (&c)[8][4], unsigned long long a, unsigned long long b) {
  shim_start({c, Adds, false, {a, AcrossA}, {b, AcrossB}});
}

inline void group_mma(float (&c)[8][4], const unsigned (&a)[4], unsigned long long b_across) {
  const ShimLane* lanes = shim_exchange({{a[0], a[1], a[2], a[3]}}) + threadIdx.x % 32 / 4 * 4;
  ShimProduct& product = shim_start({c, true, true, {}, {b_across, true}});
  for (int half = 0; half < 2; ++half) {
    for (int k = 0; k < 16; ++k)
      product.rows[half][k] = bits_as<float>(lanes[k / 2 % 4].a[k / 8 * 2 + half] >> k % 2 * 16 << 16);
  }
}

inline void pin(float (&/*c*/)[8][4]) {}
inline void pin(unsigned (&/*a*/)[4]) {}
inline void open_group_mma() {}
inline void close_group_mma() { ++shim_products().closed; }

template <int Later>
void wait_for_group_mma() {
  ShimProducts& own = shim_products();
  int left = 0;
  for (int n = 0; n < own.count; ++n) {
    ShimProduct& p = own.started[n];
    if (p.group >= own.closed - Later) {
      own.started[left++] = p;
      continue;
    }
    for (int i = 0; i < 32 && !p.has_rows; ++i)
      p.rows[i / 16][i % 16] = p.a.at(threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + i / 16 * 8, i % 16);
    for (int i = 0; i < 32; ++i) {
      float& sum = p.c[i / 4][i % 4];
      if (!p.adds) sum = 0;
      for (int k = 0; k < 16; ++k) sum += p.rows[i / 2 % 2][k] * p.b.at(i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2, k);
    }
  }
  own.count = left;
}
