// Masked-word pre-training (Devlin et al., 2019): some tokens are hidden, and an encoder learns to restore them.
#pragma once

#include <heddle/tensor/tensor.h>

namespace heddle::nn {

struct MaskingOptions {
  int64_t mask = 0;        // the token that hides a word; it and all before it are special
  int64_t vocabulary = 0;  // its size
  double share = 0.15;
};

struct MaskedTokens {
  Tensor inputs;   // (batch, length)
  Tensor places;   // (batch, count): the positions to restore
  Tensor targets;  // (batch, count): what stood there, or cross_entropy's ignore_index where there was no word to hide

  // Of (batch, length, width), the rows at the places. Only those need logits.
  Tensor select(const Tensor& hidden) const;
};

// Picks the same number of words in each row, a share of the length and at least one, so batches of one shape share a
// plan. Eight in ten of them become the mask, one a random word, and one stays. Special tokens are never picked.
MaskedTokens mask_tokens(const Tensor& tokens, const MaskingOptions& options);

}  // namespace heddle::nn
