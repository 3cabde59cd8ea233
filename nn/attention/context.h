// What a Transformer's layers need to know about a call besides its tokens: padding, order, and what came before.
#pragma once

#include <heddle/nn/module.h>

namespace heddle::nn {

// What the layers of a model remember between the steps of decoding. Use it under NoGrad.
class Cache {
 public:
  // The tokens that earlier calls have seen. Whoever calls the model advances it after each call.
  int64_t length() const { return length_; }
  void advance(int64_t tokens) { length_ += tokens; }

  // A layer's own tensors. The first dimension of each is the batch.
  StateDict& of(const Module& layer) { return layers_[layer.identity()]; }

  // Writes x, (batch, heads, tokens, width), after the first length() tokens of a layer's tensor, and returns all of
  // that. It has room to spare, and grows by doubling, so that steps share their plans.
  Tensor append(const Module& layer, const std::string& name, const Tensor& x);

  // Sample i becomes what sample indices[i] was, in every layer, as when beams are chosen.
  void reorder(const Tensor& indices);

 private:
  int64_t length_ = 0;
  std::map<const void*, StateDict> layers_;
};

// Sequences are (batch, length, width). The tensors here hold one integer a sample.
struct Context {
  bool causal = false;      // a token sees only itself and those before it
  Tensor lengths{};         // of sequences that are padded on the right; not with a cache
  Tensor starts{};          // of sequences that are padded on the left, as the prompts of a batch are
  Tensor memory_lengths{};  // of the sequences that cross-attention looks at
  Cache* cache = nullptr;
  // Each attention layer appends its weights, (batch, heads, queries, keys), which take quadratic memory.
  std::vector<Tensor>* weights = nullptr;

  // Where the call's first token stands, padding included.
  int64_t offset() const { return cache != nullptr ? cache->length() : 0; }
};

}  // namespace heddle::nn
