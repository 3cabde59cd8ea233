// Each word draws a lot, and those with the highest lots are picked.
#include <heddle/autograd/ops/create.h>
#include <heddle/autograd/ops/index.h>
#include <heddle/autograd/ops/losses.h>
#include <heddle/autograd/ops/math.h>
#include <heddle/autograd/ops/sort.h>
#include <heddle/nn/transformer/masking.h>
#include <heddle/tensor/check.h>

#include <cmath>

namespace heddle::nn {

Tensor MaskedTokens::select(const Tensor& hidden) const {
  return gather(hidden, 1, places.unsqueeze(2).expand({-1, -1, hidden.size(2)}));
}

MaskedTokens mask_tokens(const Tensor& tokens, const MaskingOptions& options) {
  require(tokens.dim() == 2, "mask_tokens: the tokens {} are not (batch, length)", tokens.shape());
  require(options.mask + 1 < options.vocabulary, "mask_tokens: a vocabulary of {} has no words after the mask, {}",
          options.vocabulary, options.mask);
  require(options.share > 0 && options.share <= 1, "mask_tokens: the share {} is not in (0, 1]", options.share);
  const Device device = tokens.device();
  const int64_t count = std::max<int64_t>(1, std::llround(options.share * static_cast<double>(tokens.size(1))));
  const Tensor words = tokens > options.mask;
  const auto [lots, places] = topk(where(words, rand(tokens.shape(), {.device = device}), -1), count);
  const Tensor picked = words & (places.unsqueeze(2) == arange(tokens.size(1), device)).any(1);

  const Tensor fate = rand(tokens.shape(), {.device = device});
  const Tensor stand_ins =
      where(fate < 0.8, options.mask, randint(options.mask + 1, options.vocabulary, tokens.shape(), device));
  return {where(picked & (fate < 0.9), stand_ins, tokens), places,
          where(lots >= 0, gather(tokens, 1, places), ClassLossOptions().ignore_index)};
}

}  // namespace heddle::nn
