// What the variants' source files share: the ops, and a few small steps that several of them take.
#pragma once

#include <heddle/autograd/ops/activations.h>
#include <heddle/autograd/ops/fused.h>
#include <heddle/autograd/ops/index.h>
#include <heddle/autograd/ops/join.h>
#include <heddle/autograd/ops/norm.h>
#include <heddle/autograd/ops/reduce.h>
#include <heddle/autograd/ops/softmax.h>
#include <heddle/autograd/ops/sort.h>
#include <heddle/nn/attention/softmax.h>
#include <heddle/nn/attention/variants.h>
#include <heddle/nn/layers/linear.h>
#include <heddle/tensor/check.h>

namespace heddle::attention {

using nn::sum_rows;
using nn::take_rows;

inline int64_t blocks_in(int64_t length, int64_t block) { return (length + block - 1) / block; }

// Returns an option, or throws if it is out of range.
inline int64_t at_least(int64_t least, const char* what, int64_t value) {
  constexpr int64_t kMost = int64_t{1} << 24;
  require(value >= least && value <= kMost, "attention: {} is {}, which is not in [{}, {}]", what, value, least, kMost);
  return value;
}

inline void check_length(const char* name, const Inputs& in, int64_t max_length) {
  require(in.past + in.length() <= max_length, "{}: {} tokens are more than its max_length of {}", name,
          in.past + in.length(), max_length);
}

// With rows of zeros up to a multiple of the block.
inline Tensor whole_blocks(const Tensor& rows, int64_t block) {
  return pad(rows, {0, 0, 0, blocks_in(rows.size(-2), block) * block - rows.size(-2)});
}

// Keys or values, once for each head of the queries.
inline Tensor ungrouped(const Tensor& rows, int64_t heads) {
  return rows.size(1) == heads ? rows : repeat_interleave(rows, heads / rows.size(1), 1);
}

// Where keys and values are treated alike, they travel side by side as one tensor.
inline Tensor packed(const Inputs& in) { return cat({in.k, in.v}, -1); }

inline Attended attend_packed(const Tensor& q, const Tensor& keys_and_values, const Options& options) {
  const std::vector<Tensor> halves = chunk(keys_and_values, 2, -1);
  return attend(q, halves[0], halves[1], options);
}

}  // namespace heddle::attention
