// MultiheadAttention (Vaswani et al., 2017), with PyTorch's weights. Sequences are (batch, length, width).
#pragma once

#include <heddle/nn/attention/mechanism.h>
#include <heddle/nn/layers/linear.h>

namespace heddle::nn {

struct AttentionOptions {
  attention::Variant attention{};  // a pattern, a score rule, or a variant with a mechanism of its own
  double dropout = 0;              // of the weights
  bool bias = true;
  int64_t kv_heads = 0;    // fewer than the heads gives grouped queries and a smaller cache; 0 means as many
  double rotary_base = 0;  // of rotary positions, usually 10,000; 0 means none
  int64_t layer = 0;       // its place in its stack, for variants that differ from layer to layer
};

class MultiheadAttention : public Module {
 public:
  MultiheadAttention(int64_t width, int64_t heads, const AttentionOptions& options = {});

  // Self-attention.
  Tensor operator()(const Tensor& x, const Context& context = {}) const;
  // Cross-attention. With a cache, the keys and values are projected on the first call only.
  Tensor operator()(const Tensor& x, const Tensor& memory, const Context& context = {}) const {
    return (*this)(x, memory, memory, context);
  }
  Tensor operator()(const Tensor& query, const Tensor& key, const Tensor& value, const Context& context = {}) const;

 private:
  Tensor split_heads(const Tensor& x) const;
  void check_call(const Tensor& x, const Context& context) const;
  Tensor mix(attention::Inputs in, const Context& context) const;

  attention::Sizes sizes_;
  attention::Traits traits_;
  double dropout_;
  std::vector<int64_t> widths_;  // of q, k and v; 0 for one that the variant has no use for

 public:
  Parameter in_proj_weight, in_proj_bias;  // the rows for q, then for k, then for v
  Linear out_proj;

 private:
  std::shared_ptr<attention::Mechanism> mechanism_;
};

}  // namespace heddle::nn
