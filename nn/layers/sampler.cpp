// Each index has a slot of equal chance. It keeps a share of that slot, and gives the rest to one other index, its
// alias.
#include <heddle/autograd/ops/create.h>
#include <heddle/autograd/ops/math.h>
#include <heddle/nn/layers/sampler.h>
#include <heddle/tensor/check.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace heddle::nn {

Sampler::Sampler(const std::vector<double>& weights) : Module("Sampler") {
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  require(total > 0 && std::isfinite(total) && std::ranges::min(weights) >= 0,
          "Sampler: the weights must be finite, not negative, and not all 0");
  std::vector<double> shares;
  std::vector<int64_t> light;
  std::vector<int64_t> heavy;
  for (int64_t i = 0; i < std::ssize(weights); ++i) {
    shares.push_back(weights[i] / total * static_cast<double>(weights.size()));
    (shares[i] < 1 ? light : heavy).push_back(i);
  }
  // What rounding leaves over goes to the heaviest.
  std::vector<int64_t> aliases(weights.size(), std::ranges::max_element(weights) - weights.begin());
  while (!light.empty() && !heavy.empty()) {
    const int64_t slot = light.back();
    const int64_t alias = aliases[slot] = heavy.back();
    light.pop_back();
    shares[alias] -= 1 - shares[slot];
    if (shares[alias] >= 1) continue;
    heavy.pop_back();
    light.push_back(alias);
  }
  share_ = add_buffer("share", tensor(shares).to(DType::f32));
  alias_ = add_buffer("alias", tensor(aliases));
}

Tensor Sampler::operator()(const Shape& shape) const {
  const Tensor slots = randint(0, alias_.numel(), shape, alias_.device());
  return where(rand(shape, {.device = alias_.device()}) < share_[slots], slots, alias_[slots]);
}

}  // namespace heddle::nn
