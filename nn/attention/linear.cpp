// Linear attention (Katharopoulos et al., 2020): the weight of a pair is φ(q) · φ(k), with φ = elu + 1.
// It costs N d², and decodes in constant memory.
#include <heddle/autograd/attention/linear.h>
#include <heddle/nn/attention/key_sums.h>
#include <heddle/nn/attention/tools.h>

namespace heddle::attention {
namespace {

constexpr double kEpsilon = 1e-6;

struct Linear : Mechanism {
  explicit Linear(const Sizes& /*sizes*/) {}

  Tensor mix(const Inputs& in) const override {
    static const Elementwise features = elementwise("linear attention", [](Expr x) {
      const Expr y = exp(minimum(x, 0)) + maximum(x, 0);
      return with_slope(y, x, minimum(y, 1));
    });
    static const CausalMean causal_mean(features);
    const Tensor k = ungrouped(in.k, in.q.size(1));
    if (in.causal && in.memory == nullptr) return causal_mean(in.q, k, ungrouped(in.v, in.q.size(1)), kEpsilon);
    const auto [sums, weights] = KeySums(in).of_values(features(in.q), in.hide(features(k)));
    return sums * (1 / (weights + kEpsilon));
  }
};

}  // namespace

Variant linear_attention() { return Variant::of<Linear>({"Linear attention"}); }

}  // namespace heddle::attention
