// Performer (Choromanski et al., 2021): positive random features, whose product is exp(q · k / √d) on average.
// It costs N features d. The keys are scaled by their largest feature so far, because the largest of all would leak.
#include <heddle/nn/attention/key_sums.h>
#include <heddle/nn/attention/tools.h>

#include <numeric>

namespace heddle::attention {
namespace {

// Each row is Gaussian, and those within a square block are orthogonal.
Tensor orthogonal_gaussian(const Shape& shape) {
  const int64_t width = shape[1];
  std::vector<double> values = randn(shape).to_vector<double>();
  for (int64_t row = 0; row < shape[0]; ++row) {
    double* own = &values[row * width];
    for (const double* other = own - row % width * width; other < own; other += width) {
      const double share =
          std::inner_product(own, own + width, other, 0.0) / std::inner_product(other, other + width, other, 0.0);
      for (int64_t i = 0; i < width; ++i) own[i] -= share * other[i];
    }
  }
  return normalize(tensor(values, shape), -1).to(DType::f32) * randn(shape).norm(2, -1, true);
}

class Performer : public Mechanism {
 public:
  Performer(const Sizes& sizes, const PerformerOptions& options)
      : redraw_(at_least(0, "redraw", options.redraw)),
        directions_(add_buffer(
            "directions",
            orthogonal_gaussian({at_least(1, "the number of features", options.features), sizes.head_width}))),
        calls_(add_buffer("calls", tensor(0))) {}

 private:
  Tensor mix(const Inputs& in) const override {
    if (training() && modes().record_gradients && in.memory == nullptr && redraw_ > 0) {
      const auto calls = calls_.item<int64_t>();
      if (calls > 0 && calls % redraw_ == 0)
        directions_.assign(orthogonal_gaussian(directions_.shape()).to(in.q.device()));
      calls_.assign(calls + 1);
    }
    // Exponents need more digits than bf16 has. A query's own length would cancel, and so is left out.
    const WithPrecision exact(std::min(modes().precision, Precision::tf32));
    const double scale = std::pow(static_cast<double>(in.q.size(3)), -0.25);
    const Tensor directions = widen(directions_) * scale;
    const Tensor k = widen(ungrouped(in.k, in.q.size(1)));
    KeySums key_sums(in);
    const Tensor keys = key_sums.exponentials(linear(k, directions) - square(k * scale).sum(-1, true) / 2, false);
    const auto [sums, weights] = key_sums.of_values(softmax(linear(widen(in.q), directions), -1), keys);
    return sums / clamp_min(weights, 1e-30);
  }

  int64_t redraw_;
  nn::Parameter directions_, calls_;
};

}  // namespace

Variant performer(const PerformerOptions& options) { return Variant::of<Performer>({"Performer"}, options); }

}  // namespace heddle::attention
