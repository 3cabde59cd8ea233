// What a Transformer's layers need to know about a call besides its tokens: padding, order, and what came before.
#pragma once

#include <heddle/nn/attention/memory.h>

namespace heddle::nn {

// What the layers of a model remember from call to call. Decode under NoGrad.
class Cache {
 public:
  Cache() = default;
  // A copy goes on by itself, as from a shared prompt.
  Cache(const Cache& other);
  Cache(Cache&&) = default;
  Cache& operator=(Cache other);
  ~Cache() = default;

  // The tokens that earlier calls have seen. Whoever calls the model advances it after each call.
  int64_t length() const { return length_; }
  void advance(int64_t tokens) { length_ += tokens; }

  Memory& of(const Module& layer) { return layers_[layer.identity()]; }
  // In all layers.
  int64_t bytes() const;

  // Sample i becomes what sample indices[i] was, in every layer, as when beams are chosen.
  void reorder(const Tensor& indices);

 private:
  int64_t length_ = 0;
  std::map<const void*, Memory> layers_;
};

// Sequences are (batch, length, width). The tensors here hold one integer a sample.
struct Context {
  bool causal = false;      // a token sees only itself and those before it
  Tensor lengths{};         // of sequences that are padded on the right; not with a cache
  Tensor starts{};          // of sequences that are padded on the left, as the prompts of a batch are
  Tensor memory_lengths{};  // of the sequences that cross-attention looks at
  Cache* cache = nullptr;
  // Each attention layer appends its weights, (batch, heads, queries, keys), which take quadratic memory.
  // One that has no such matrix to show appends an undefined tensor.
  std::vector<Tensor>* weights = nullptr;
  int64_t added_tokens = 0;  // that a stack has put before the first call's

  // Where the call's first token stands, padding included.
  int64_t offset() const { return cache != nullptr && cache->length() > 0 ? cache->length() + added_tokens : 0; }
};

}  // namespace heddle::nn
