// The fixed patterns. Each is two-sided until a causal call, or `& causal()`, cuts it. A query costs as many keys as it
// sees, rounded up to tiles of 64. stride, only_queries and only_keys are in autograd/attention/pattern.h.
#pragma once

#include <heddle/autograd/attention/pattern.h>

namespace heddle::attention {

// The keys of the query's own block.
Pattern block_local(int64_t block = 64);
// A sliding window: |i - j| <= radius.
Pattern local(int64_t radius = 256);
// `radius` keys on each side, `step` apart.
Pattern dilated(int64_t radius, int64_t step = 2);
// These tokens see, and are seen by, every token.
Pattern global(const std::vector<int64_t>& tokens = {0});
// Head h follows patterns[h % their number].
Pattern per_head(const std::vector<Pattern>& patterns);
// Query block p sees key block u where table[p, u], or table[head, p, u], is true.
Pattern block_table(const Tensor& table, int64_t block = 64);

struct RandomOptions {
  int64_t block = 64;
  int64_t count = 3;  // of key blocks for each query block and head
  int64_t seed = 0;
  // Draw only from the blocks up to the query's own, so that no draw depends on the length.
  bool causal = false;
};
Pattern random_blocks(const RandomOptions& options = {});

// Whether `candidate` is among options.count distinct numbers below `candidates`, drawn for this head and row.
Expr is_drawn(const RandomOptions& options, const Expr& head, const Expr& row, const Expr& candidate,
              const Expr& candidates);

}  // namespace heddle::attention
