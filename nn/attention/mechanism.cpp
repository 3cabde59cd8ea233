// Turns a call's context into the options of the tiled kernel.
#include <heddle/nn/attention/mechanism.h>
#include <heddle/tensor/check.h>

namespace heddle::attention {

Tensor Softmax::mix(const Inputs& in, const nn::Context& context, const Score& score) const {
  Options options{.pattern = pattern_, .score = score, .dropout = in.dropout, .query_lengths = context.lengths};
  Tensor k = in.k;
  Tensor v = in.v;
  if (in.cross) {
    options.key_lengths = context.memory_lengths;
  } else {
    if (context.causal) options.pattern = pattern_ & causal();
    options.key_starts = context.starts;
    options.key_lengths = context.lengths;
  }
  if (!in.cross && context.cache != nullptr) {
    require(options.pattern.is_causal(), "attention: only causal attention can decode with a cache");
    require(!context.lengths.defined(), "attention: with a cache, pad on the left and give `starts`, not `lengths`");
    options.key_count = context.offset() + k.size(2);
    k = context.cache->append(*this, "keys", k);
    v = context.cache->append(*this, "values", v);
  }
  if (context.weights != nullptr) context.weights->push_back(weights(in.q, k, options));
  return attend(in.q, k, v, options).output;
}

}  // namespace heddle::attention
