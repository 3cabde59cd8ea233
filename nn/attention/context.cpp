// Growing and reordering a cache.
#include <heddle/autograd/graph.h>
#include <heddle/autograd/ops/create.h>
#include <heddle/autograd/ops/join.h>
#include <heddle/nn/attention/context.h>
#include <heddle/tensor/check.h>

#include <bit>

namespace heddle::nn {

Tensor Cache::append(const Module& layer, const std::string& name, const Tensor& x) {
  constexpr int64_t kLeastRoom = 32;
  require(!tracks_gradient({x}), "Cache: no gradient flows through a cache; decode under NoGrad");
  Tensor& kept = of(layer)[name];
  require(kept.defined() || length_ == 0, "Cache: this layer has not seen the {} tokens before; start with a new Cache",
          length_);
  require(!kept.defined() || kept.size(0) == x.size(0), "Cache: it holds a batch of {}, not {}",
          kept.defined() ? kept.size(0) : 0, x.size(0));
  const int64_t needed = length_ + x.size(2);
  const int64_t room = std::max(kLeastRoom, static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(needed))));
  if (!kept.defined()) kept = zeros(x.shape().with(2, room), x.options());
  if (kept.size(2) < needed) kept = pad(kept, {0, 0, 0, room - kept.size(2)});
  kept.narrow(2, length_, x.size(2)).assign(x);
  return kept;
}

void Cache::reorder(const Tensor& indices) {
  for (auto& [layer, tensors] : layers_) {
    for (auto& [name, kept] : tensors) kept = kept[indices];
  }
}

}  // namespace heddle::nn
