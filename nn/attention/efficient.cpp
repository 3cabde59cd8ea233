// Efficient Attention (Shen et al., 2021): a softmax over each query's features, and one over the positions of each of
// the keys' features. In a causal call the second covers the positions so far. It costs N d².
#include <heddle/nn/attention/key_sums.h>
#include <heddle/nn/attention/tools.h>

namespace heddle::attention {
namespace {

struct Efficient : Mechanism {
  explicit Efficient(const Sizes& /*sizes*/) {}

  Tensor mix(const Inputs& in) const override {
    KeySums sums(in);
    const Tensor k = sums.exponentials(widen(ungrouped(in.k, in.q.size(1))), true);
    const Tensor one = ones(k.shape().with(3, 1), k.options());
    const Tensor totals = sums("totals", one, one, k, true);
    return sums("state", softmax(widen(in.q), -1) / clamp_min(totals, 1e-9), k, widen(ungrouped(in.v, in.q.size(1))));
  }
};

}  // namespace

Variant efficient_attention() { return Variant::of<Efficient>({"Efficient Attention"}); }

}  // namespace heddle::attention
