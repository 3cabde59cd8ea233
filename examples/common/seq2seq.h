// Seq2Seq: an encoder-decoder Transformer with its two vocabularies, which turns one sentence into another.
#pragma once

#include <heddle/nn/data/loader.h>
#include <heddle/nn/data/text.h>
#include <heddle/nn/layers/embedding.h>
#include <heddle/nn/transformer/positions.h>
#include <heddle/nn/transformer/stack.h>

namespace example {

using Sentence = std::vector<std::string>;  // of words or of characters

// Sentence i of the sources goes with sentence i of the targets.
struct Pairs {
  std::vector<Sentence> sources, targets;
};

// The tokens that occur this often, after those for padding, which is 0, unknown tokens, the start and the end.
heddle::data::Vocabulary vocabulary_of(const std::vector<Sentence>& sentences, std::int64_t min_count = 1);

struct Seq2SeqOptions {
  std::int64_t width = 256;
  std::int64_t heads = 8;
  std::int64_t layers = 3;  // of the encoder, and of the decoder
  double dropout = 0.1;
};

class Seq2Seq : public heddle::nn::Module {
 public:
  using Tensor = heddle::Tensor;

  Seq2Seq(heddle::data::Vocabulary source, heddle::data::Vocabulary target, const Seq2SeqOptions& options);

  // The options and the vocabularies, as JSON: all but the weights.
  void save_config(const std::string& path) const;
  static Seq2Seq from_config(const std::string& path);

  // Padded ids, for a loader.
  heddle::data::Samples samples(const Pairs& pairs) const;
  // The mean cross-entropy of a batch of those, over the target tokens that are not padding.
  Tensor loss(const Tensor& source, const Tensor& target, double label_smoothing = 0) const;
  // The same over all of a loader's tokens.
  double loss(const heddle::data::DataLoader& loader) const;

  std::vector<Sentence> translate(const std::vector<Sentence>& sources, std::int64_t beams = 1) const;
  // Where the last layer looks as it writes each token, averaged over its heads: (answer, source), and each side ends
  // with its end token.
  Tensor attention(const Sentence& source, const Sentence& answer) const;
  void draw_attention(const std::string& path, Sentence source, Sentence answer) const;

  const heddle::data::Vocabulary source_vocabulary, target_vocabulary;

 private:
  Tensor embed(const heddle::nn::Embedding& table, const Tensor& ids, const heddle::nn::Context& context) const;
  Tensor encode(const Tensor& source) const;
  Tensor decode(const Tensor& target, const Tensor& memory, const heddle::nn::Context& context) const;
  std::vector<Sentence> translate_batch(const std::vector<Sentence>& sources, std::int64_t beams) const;

  Seq2SeqOptions options_;
  heddle::nn::Embedding source_, target_;
  heddle::nn::SinusoidalPositions positions_;
  heddle::nn::Transformer body_;
};

}  // namespace example
