// Softmax attention over a pattern, with an edit to its scores: the mechanism unless a layer is given another.
// Its cache keeps the keys that the pattern may let a later query see, so a window's does not grow.
#pragma once

#include <heddle/nn/attention/mechanism.h>

namespace heddle::attention {

class Softmax : public Mechanism {
 public:
  explicit Softmax(Pattern pattern = {}, Score score = {}) : pattern_(std::move(pattern)), score_(std::move(score)) {}

  Tensor operator()(Inputs in, const nn::Context& context) const override;
  Tensor mix(const Inputs& in) const override;

 protected:
  virtual Pattern pattern(const Inputs& /*in*/) const { return pattern_; }
  virtual Score score(const Inputs& /*in*/) const { return score_; }

 private:
  Pattern pattern_;
  Score score_;
};

// For a pattern that differs from layer to layer, or between causal and two-sided calls.
using PatternMaker = std::function<Pattern(const Sizes& sizes, bool causal)>;
Variant patterned(const PatternMaker& make, const Traits& traits = {});

}  // namespace heddle::attention
