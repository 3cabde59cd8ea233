// Softmax attention, in memory that grows with the length and not with its square.
#pragma once

#include <heddle/autograd/attention/pattern.h>
#include <heddle/autograd/attention/score.h>

namespace heddle::attention {

struct Options {
  Pattern pattern{};
  Score score{};
  double dropout = 0;             // of the weights
  std::optional<double> scale{};  // 1 / sqrt(the head's width) by default
  // Integer tensors with one number a sample. Keys outside [start, length) are hidden, and queries past theirs give 0.
  Tensor key_starts{}, key_lengths{}, query_lengths{};
  // Only this many keys exist, as in a cache with room to spare. It may change without a new plan.
  std::optional<int64_t> key_count{};
  // For a few queries against a cache that has dropped keys: where each stands, (batch or 1, length), in place of its
  // index. A negative position hides a key. All of the scores are then held in memory.
  Tensor query_positions{}, key_positions{};
};

// A query that sees no key has output 0, logsumexp -inf and no gradient. Both results are differentiable, so results
// over separate sets of keys can be merged exactly.
struct Attended {
  Tensor output;     // (batch, heads, queries, value width)
  Tensor logsumexp;  // (batch, heads, queries), of the scores
};

// q is (batch, heads, queries, width). k and v have their own length, and may have fewer heads, each of which then
// serves a group of q's. Views with a dense last dimension are read where they lie.
Attended attend(const Tensor& q, const Tensor& k, const Tensor& v, const Options& options = {});

// Attention over all of the parts' keys, from attention over each part's.
Attended merge(const std::vector<Attended>& parts);

// The weights themselves, (batch, heads, queries, keys), before dropout. They take the memory that attend avoids.
Tensor weights(const Tensor& q, const Tensor& k, const Options& options = {});

}  // namespace heddle::attention

namespace heddle {

inline Tensor scaled_dot_product_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                                           const attention::Options& options = {}) {
  return attention::attend(q, k, v, options).output;
}

}  // namespace heddle
