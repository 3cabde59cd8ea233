// The pointer is the last layer's cross-attention. A copied token that the vocabulary lacks is fed back as unknown.
#include "seq2seq_copy.h"

#include <heddle/autograd/ops/join.h>
#include <heddle/autograd/ops/math.h>

namespace example {

using namespace heddle;

CopyingSeq2Seq::CopyingSeq2Seq(data::Vocabulary source, data::Vocabulary target, const Seq2SeqOptions& options)
    : Seq2Seq(std::move(source), std::move(target), options),
      pointer_(add("pointer", nn::PointerGenerator(options.width))) {}

data::Samples CopyingSeq2Seq::samples(const Pairs& pairs) const {
  std::vector<nn::Tokens> sources;
  std::vector<nn::Tokens> copies;
  std::vector<nn::Tokens> targets;
  for (size_t i = 0; i < pairs.sources.size(); ++i) {
    const Sentence& source = pairs.sources[i];
    sources.push_back(ids_of(source, source_vocabulary));
    copies.push_back(ids_of(source, target_vocabulary, source));
    targets.push_back(ids_of(pairs.targets[i], target_vocabulary, source));
  }
  return {stack({padded(sources, false), padded(copies, false)}, 2), padded(targets, true)};
}

nn::CopyDistribution CopyingSeq2Seq::next(const Tensor& tokens, const Tensor& memory, const Tensor& copies,
                                          nn::Context context) const {
  std::vector<Tensor> weights;
  context.weights = &weights;
  const Tensor input = embed_target(masked_fill(tokens, tokens >= target_vocabulary.size(), kUnknown), context);
  const Tensor state = decode(input, memory, context);
  return pointer_({input, state, logits_of(state), weights.back(), memory, copies}, context);
}

Tensor CopyingSeq2Seq::loss(const Tensor& source, const Tensor& target, double label_smoothing) const {
  const Tensor read = source.select(2, 0);
  const nn::Context context{.causal = true, .memory_lengths = lengths(read)};
  return next(target.slice(1, 0, -1), encode(read), source.select(2, 1), context)
      .loss(target.slice(1, 1), {.ignore_index = kPad, .label_smoothing = label_smoothing});
}

std::vector<nn::Tokens> CopyingSeq2Seq::write(const Tensor& source, SearchOptions search) const {
  const auto step = [&](const Tensor& tokens, const Tensor& memory, const nn::Context& context) {
    return ban_below(kEnd, log(next(tokens, memory, source.select(2, 1), context).probabilities()));
  };
  return beam_search(step, source.select(2, 0), search.beams);
}

}  // namespace example
