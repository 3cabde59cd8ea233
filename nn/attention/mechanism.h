// Mechanism: the part of an attention layer that differs between variants. The layer projects and splits the heads,
// and its mechanism mixes the values. A variant with weights of its own adds them as any module does.
#pragma once

#include <heddle/autograd/attention/attend.h>
#include <heddle/nn/attention/context.h>

#include <functional>

namespace heddle::attention {

struct Sizes {
  int64_t width, heads, kv_heads, head_width;
};

struct Inputs {
  Tensor x;        // the tokens that ask, before projection: (batch, length, width)
  Tensor q, k, v;  // (batch, heads, length, head width). In self-attention, k and v are this call's tokens only.
  bool cross;      // k and v come from another sequence, whose padding is the context's memory_lengths
  double dropout;  // 0 outside training
};

class Mechanism : public nn::Module {
 public:
  using Module::Module;

  // Returns (batch, heads, length, head width). With a cache, it keeps there what later tokens will need.
  virtual Tensor operator()(const Inputs& in, const nn::Context& context) const = 0;
};

// Softmax attention over a pattern, with an edit to its scores: the mechanism unless a layer is given another.
class Softmax : public Mechanism {
 public:
  explicit Softmax(Pattern pattern = {}, Score score = {}) : pattern_(std::move(pattern)), score_(std::move(score)) {}

  Tensor operator()(const Inputs& in, const nn::Context& context) const override { return mix(in, context, score_); }

 protected:
  Tensor mix(const Inputs& in, const nn::Context& context, const Score& score) const;

 private:
  Pattern pattern_;
  Score score_;
};

// What an option takes. Each layer calls it to make a mechanism of its own.
class Variant {
 public:
  using Make = std::function<std::shared_ptr<Mechanism>(const Sizes&)>;

  Variant(const Pattern& pattern = {}, const Score& score = {})
      : make_([=](const Sizes&) { return std::make_shared<Softmax>(pattern, score); }) {}
  Variant(const Score& score) : Variant({}, score) {}
  explicit Variant(Make make) : make_(std::move(make)) {}

  std::shared_ptr<Mechanism> operator()(const Sizes& sizes) const { return make_(sizes); }

 private:
  Make make_;
};

}  // namespace heddle::attention
