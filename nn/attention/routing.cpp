// Routing Transformer (Roy et al., 2021): online k-means on the unit sphere. Each centroid picks its nearest queries
// and keys, which attend to each other, at a cost of N clusters + clusters size². A later token could evict an earlier
// one from those picks, so in a causal call each token goes to its nearest centroid, and the keys are the queries.
#include <heddle/nn/attention/buckets.h>
#include <heddle/nn/attention/tools.h>

namespace heddle::attention {
namespace {

class Routing : public Mechanism {
 public:
  Routing(const Sizes& sizes, const RoutingOptions& options)
      : options_(options),
        buckets_(options.clusters, at_least(1, "the cluster size", options.size), true),
        centroids_(add_buffer("centroids", normalize(randn({sizes.heads, options.clusters, sizes.head_width}), -1))) {}

 private:
  Tensor mix(const Inputs& in) const override {
    if (in.past > 0 && in.length() > 1) return in_pieces(in, 1);
    const Tensor centroids = normalize(centroids_, -1);
    const Tensor routed = in.causal ? in.q : cat({in.q, ungrouped(in.k, in.q.size(1))}, 2);
    const Tensor unit = normalize(routed, -1);
    const Tensor nearness = matmul(unit.detach(), centroids.mT());  // (batch, heads, tokens, clusters)
    const Tensor nearest = nearness.argmax(-1);
    Tensor mixed = in.causal ? buckets_(in, in.q, nearest.unsqueeze(2)).output : among_picks(in, nearness);
    if (!training() || !modes().record_gradients) return mixed;

    const Tensor real = repeat(in.real(), {1, 1, in.causal ? 1 : 2}).unsqueeze(-1);
    const Tensor own = take_rows(centroids.expand(Shape{unit.size(0)} + centroids.shape()), nearest);
    const Tensor distance = where(real, square(unit - own), 0).mean() * real.numel() / clamp_min(real.sum(), 1);
    const Tensor sums = sum_rows(unit.detach(), nearest, options_.clusters).sum(0);  // padding adds zeros
    centroids_.assign(
        where((sums != 0).any(-1, true), lerp(normalize(sums, -1), centroids_, options_.decay), centroids_));
    return with_penalty(mixed, options_.commitment * distance);
  }

  // Clusters become heads, and a token that several pick takes the mean of their results.
  Tensor among_picks(const Inputs& in, const Tensor& nearness) const {
    const int64_t length = in.length();
    const int64_t size = std::min(options_.size, length);
    const auto picks = [&](int64_t first) {
      return topk(in.hide(nearness.narrow(2, first, length), -INFINITY).mT(), size).indices.flatten(2);
    };
    const auto picked = [&](const Tensor& x, const Tensor& index) {
      return take_rows(ungrouped(x, in.q.size(1)), index).reshape({x.size(0), -1, size, x.size(3)});
    };
    const Tensor queries = picks(0);
    const Tensor keys = picks(length);
    const Tensor real = in.lengths.defined() ? clamp_max(in.lengths, size) : Tensor();
    const Tensor mixed = attend(picked(in.q, queries), picked(in.k, keys), picked(in.v, keys),
                                {.dropout = in.dropout, .key_lengths = real})
                             .output.reshape(queries.shape() + in.v.size(3));
    const Tensor times = sum_rows(ones(queries.shape() + 1, mixed.options()), queries, length);
    return sum_rows(mixed, queries, length) / clamp_min(times, 1);
  }

  RoutingOptions options_;
  Buckets buckets_;
  nn::Parameter centroids_;
};

}  // namespace

Variant routing(const RoutingOptions& options) {
  require(options.decay >= 0 && options.decay <= 1, "Routing Transformer: the decay {} is not in [0, 1]",
          options.decay);
  return Variant::of<Routing>({"Routing Transformer"}, options);
}

}  // namespace heddle::attention
