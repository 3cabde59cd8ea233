// A sum over many items that is shared out between threads, as a weight's gradient over a batch is.
#pragma once

#include <heddle/backends/cpu/pool.h>
#include <heddle/backends/cpu/simd/product.h>

namespace heddle::cpu {

// Calls body(first, last, totals) on one range of [0, count) for each thread, with `size` totals that start at 0.
// Returns their sum, in scratch memory. The ranges are fixed, so the bits do not depend on who ran them.
template <class Body>
float* sum_in_parallel(int64_t count, int64_t cost, int64_t size, const Body& body) {
  const int64_t parts = std::min(tasks_for(cost, 1), count);
  const int64_t stride = round_up(size, 32);
  float* totals = scratch(Scratch::partials, parts * stride);
  parallel(parts, [&](int64_t part) {
    std::fill_n(totals + part * stride, size, 0.0F);
    body(count * part / parts, count * (part + 1) / parts, totals + part * stride);
  });
  const ProductLoops& loops = product_loops();
  parallel_ranges(size, tasks_for((parts - 1) * size), [&](int64_t first, int64_t last) {
    for (int64_t part = 1; part < parts; ++part)
      loops.add(totals + part * stride + first, last - first, totals + first);
  });
  return totals;
}

}  // namespace heddle::cpu
