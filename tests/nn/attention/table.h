// The table of attention variants. Each check in variants_test.cpp walks all of it, so a variant needs only its entry.
#pragma once

#include <heddle/heddle.h>

namespace heddle::test {

// One sample with no padding, in f64. Keys and values are repeated for each head of the queries.
struct Plain {
  Tensor x, q, k, v;  // (1, length, width), and (1, heads, length, head width)
  StateDict weights;
  bool causal;

  int64_t length() const { return v.size(2); }
  int64_t heads() const { return v.size(1); }
};

struct VariantCase {
  std::string name;
  attention::Variant variant;
  // The equations, with every pair in memory. It shares no code with the variant.
  std::function<Tensor(const Plain&)> oracle;
  bool bounded_cache = false;
};

// Blocks, windows and segments have about this size, and sequences have at most `max_length` tokens.
std::vector<VariantCase> variant_cases(int64_t block, int64_t max_length);

using Sees = std::function<bool(int64_t head, int64_t i, int64_t j)>;

// Softmax attention under a dense mask, which is cut to j <= i in a causal call.
Tensor masked_attention(const Plain& p, const Sees& sees);

}  // namespace heddle::test
