// The encoder and decoder layers, with the weights and the defaults of PyTorch's. Sequences are (batch, length, width).
// A decoder-only model is made of encoder layers that are called with `{.causal = true}`.
#pragma once

#include <heddle/nn/attention/multihead.h>

namespace heddle::nn {

enum class Activation : std::uint8_t { relu, gelu, gelu_tanh, swiglu };

struct FeedForwardOptions {
  Activation activation = Activation::relu;
  double dropout = 0;  // of the hidden layer
  bool bias = true;
};

// Linear, activation, Linear. For SwiGLU (Shazeer, 2020), linear1 gives the gate's rows and then the value's.
class FeedForward : public Module {
 public:
  FeedForward(int64_t width, int64_t hidden, FeedForwardOptions options = {});
  Tensor operator()(const Tensor& x) const { return feed_forward(x); }

  Linear linear1, linear2;

 protected:
  FeedForward(const std::string& label, int64_t width, int64_t hidden, FeedForwardOptions options);
  Tensor feed_forward(const Tensor& x) const;

 private:
  FeedForwardOptions options_;
};

struct TransformerOptions {
  int64_t hidden = 2048;                   // of the feed-forward part
  double dropout = 0.1;                    // of attention weights, the hidden layer and each residual branch
  std::optional<double> hidden_dropout{};  // where the hidden layer's differs
  Activation activation = Activation::relu;
  bool norm_first = false;  // pre-norm
  bool rms_norm = false;    // in place of LayerNorm
  double eps = 1e-5;
  bool bias = true;
  // These are of self-attention, as in AttentionOptions. Cross-attention is full, with the same kv_heads.
  attention::Variant attention{};
  int64_t kv_heads = 0;
  double rotary_base = 0;
  int64_t layer = 0;  // a stack sets it
};

// A LayerNorm or an RMSNorm, as the options say.
class Norm : public Module {
 public:
  Norm(int64_t width, const TransformerOptions& options);
  Tensor operator()(const Tensor& x) const;

  Parameter weight, bias;

 private:
  bool rms_;
  double eps_;
};

// What both layers share. It is a FeedForward, and does not hold one, because PyTorch names the weights that way.
class TransformerLayer : public FeedForward {
 public:
  MultiheadAttention self_attn;
  Norm norm1, norm2;

 protected:
  TransformerLayer(const std::string& label, int64_t width, int64_t heads, const TransformerOptions& options);
  // x + branch(x), with the norm before the branch or after the sum.
  Tensor residual(const Tensor& x, const Norm& norm, const std::function<Tensor(const Tensor&)>& branch) const;

 private:
  double dropout_;
  bool norm_first_;
};

struct TransformerEncoderLayer : TransformerLayer {
  TransformerEncoderLayer(int64_t width, int64_t heads, const TransformerOptions& options = {});
  Tensor operator()(const Tensor& x, const Context& context = {}) const;
};

// Its self-attention is causal only if the context says so, as a parallel decoder's is not.
struct TransformerDecoderLayer : TransformerLayer {
  TransformerDecoderLayer(int64_t width, int64_t heads, const TransformerOptions& options = {});
  Tensor operator()(const Tensor& x, const Tensor& memory, const Context& context = {.causal = true}) const;

  MultiheadAttention multihead_attn;
  Norm norm3;
};

}  // namespace heddle::nn
