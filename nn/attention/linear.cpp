// Linear attention (Katharopoulos et al., 2020): the weight of a pair is φ(q) · φ(k), with φ = elu + 1.
// It costs N d², and decodes in constant memory.
#include <heddle/nn/attention/key_sums.h>
#include <heddle/nn/attention/tools.h>

namespace heddle::attention {
namespace {

Tensor features(const Tensor& x) {
  const auto elu_plus_one = [](Expr x) {
    const Expr y = exp(minimum(x, 0)) + maximum(x, 0);
    return with_slope(y, x, minimum(y, 1));
  };
  return pointwise("linear attention", elu_plus_one, x);
}

struct Linear : Mechanism {
  explicit Linear(const Sizes& /*sizes*/) {}

  Tensor mix(const Inputs& in) const override {
    const auto [sums, weights] =
        KeySums(in).of_values(features(in.q), in.hide(features(ungrouped(in.k, in.q.size(1)))));
    return sums * (1 / (widen(weights) + 1e-6)).to(sums.dtype());
  }
};

}  // namespace

Variant linear_attention() { return Variant::of<Linear>({"Linear attention"}); }

}  // namespace heddle::attention
