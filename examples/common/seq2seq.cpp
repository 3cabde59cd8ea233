// The model of Vaswani et al. (2017), but pre-norm. A source is "tokens </s>" and a target is "<s> tokens </s>".
#include "seq2seq.h"

#include <heddle/heddle.h>
#include <heddle/tensor/check.h>

#include <nlohmann/json.hpp>
#include <numeric>

namespace example {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Seq2SeqOptions, width, heads, layers, dropout)

namespace {

using namespace heddle;

constexpr int64_t kPad = 0;
constexpr int64_t kBegin = 2;
constexpr int64_t kEnd = 3;
constexpr size_t kDecodedTogether = 64;

// One row a sentence. Text that spells out a special token counts as unknown.
Tensor padded_ids(const std::vector<Sentence>& sentences, const data::Vocabulary& vocabulary, bool begin) {
  const int64_t first = begin ? 1 : 0;
  int64_t length = 0;
  for (const Sentence& sentence : sentences) length = std::max(length, first + std::ssize(sentence) + 1);
  std::vector<int64_t> ids;
  for (const Sentence& sentence : sentences) {
    const int64_t row_end = std::ssize(ids) + length;
    if (begin) ids.push_back(kBegin);
    for (const std::string& token : sentence) {
      const int64_t id = vocabulary.id(token);
      ids.push_back(id > kEnd ? id : vocabulary.id("<unk>"));
    }
    ids.push_back(kEnd);
    ids.resize(row_end, kPad);
  }
  return tensor(ids, {std::ssize(sentences), length});
}

Tensor lengths(const Tensor& ids) { return (ids != kPad).sum(1); }

const Seq2SeqOptions& checked(const Seq2SeqOptions& options) {
  require(options.width > 0 && options.layers > 0, "the width {} and the layers {} must both be positive",
          options.width, options.layers);
  return options;
}

}  // namespace

data::Vocabulary vocabulary_of(const std::vector<Sentence>& sentences, int64_t min_count) {
  Sentence text;
  for (const Sentence& sentence : sentences) text.insert(text.end(), sentence.begin(), sentence.end());
  return data::Vocabulary(text, {.specials = {"<pad>", "<unk>", "<s>", "</s>"}, .min_count = min_count});
}

Seq2Seq::Seq2Seq(data::Vocabulary source, data::Vocabulary target, const Seq2SeqOptions& options)
    : source_vocabulary(std::move(source)),
      target_vocabulary(std::move(target)),
      options_(checked(options)),
      source_(add("source", nn::Embedding(source_vocabulary.size(), options.width))),
      target_(add("target", nn::Embedding(target_vocabulary.size(), options.width))),
      positions_(add("positions", nn::SinusoidalPositions())),
      body_(add(
          "body",
          nn::Transformer(options.width, options.heads, options.layers, options.layers,
                          {.layer = {.hidden = 2 * options.width, .dropout = options.dropout, .norm_first = true}}))) {
  // Small weights that embed() scales up learn faster, and the target's can then serve as the output layer.
  for (const Tensor& weight : {source_.weight, target_.weight}) weight.assign(weight / std::sqrt(options.width));
}

Tensor Seq2Seq::embed(const nn::Embedding& table, const Tensor& ids, const nn::Context& context) const {
  return dropout(positions_(table(ids) * std::sqrt(options_.width), context), options_.dropout, training());
}

Tensor Seq2Seq::encode(const Tensor& source) const {
  return body_.encoder(embed(source_, source, {}), {.lengths = lengths(source)});
}

Tensor Seq2Seq::decode(const Tensor& target, const Tensor& memory, const nn::Context& context) const {
  return linear(body_.decoder(embed(target_, target, context), memory, context), target_.weight);
}

data::Samples Seq2Seq::samples(const Pairs& pairs) const {
  return {padded_ids(pairs.sources, source_vocabulary, false), padded_ids(pairs.targets, target_vocabulary, true)};
}

Tensor Seq2Seq::loss(const Tensor& source, const Tensor& target, double label_smoothing) const {
  const Tensor logits =
      decode(target.slice(1, 0, -1), encode(source), {.causal = true, .memory_lengths = lengths(source)});
  return cross_entropy(logits.flatten(0, 1), target.slice(1, 1).flatten(),
                       {.ignore_index = kPad, .label_smoothing = label_smoothing});
}

double Seq2Seq::loss(const data::DataLoader& loader) const {
  train::Mean mean;
  for (auto [source, target] : loader) {
    const auto tokens = (lengths(target) - 1).sum().item<int64_t>();
    mean.add(loss(source, target), tokens);
  }
  return mean.value();
}

std::vector<Sentence> Seq2Seq::translate_batch(const std::vector<Sentence>& sources, int64_t beams) const {
  const NoGrad no_grad;
  const Tensor source = padded_ids(sources, source_vocabulary, false).to(source_.weight.device());
  const Tensor ids = arange(target_vocabulary.size(), source.device());
  const auto step = [&](const Tensor& tokens, const Tensor& memory, const nn::Context& context) {
    return masked_fill(decode(tokens, memory, context), ids < kEnd, -INFINITY);
  };
  const nn::GenerateOptions options{.max_tokens = 2 * source.size(1) + 10,
                                    .begin = kBegin,
                                    .end = kEnd,
                                    .memory = encode(source),
                                    .memory_lengths = lengths(source)};
  std::vector<Sentence> answers;
  for (const auto& found : nn::beam_search(step, std::vector<nn::Tokens>(sources.size()), options, {.width = beams})) {
    Sentence& answer = answers.emplace_back();
    for (const int64_t id : found.front().tokens) {
      if (id != kEnd) answer.push_back(target_vocabulary.word(id));
    }
  }
  return answers;
}

// Sentences of similar length are decoded together, since a batch takes as many steps as its longest answer.
std::vector<Sentence> Seq2Seq::translate(const std::vector<Sentence>& sources, int64_t beams) const {
  std::vector<size_t> order(sources.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return sources[i].size(); });
  std::vector<Sentence> answers(sources.size());
  for (size_t first = 0; first < order.size(); first += kDecodedTogether) {
    std::vector<Sentence> batch(std::min(kDecodedTogether, order.size() - first));
    for (size_t i = 0; i < batch.size(); ++i) batch[i] = sources[order[first + i]];
    batch = translate_batch(batch, beams);
    for (size_t i = 0; i < batch.size(); ++i) answers[order[first + i]] = batch[i];
  }
  return answers;
}

Tensor Seq2Seq::attention(const Sentence& source, const Sentence& answer) const {
  const NoGrad no_grad;
  const auto [from, to] = samples({{source}, {answer}}).to(source_.weight.device());
  std::vector<Tensor> weights;
  decode(to.slice(1, 0, -1), encode(from), {.causal = true, .weights = &weights});
  return weights.back()[0].mean(0);
}

void Seq2Seq::draw_attention(const std::string& path, Sentence source, Sentence answer) const {
  const Tensor weights = attention(source, answer);
  for (Sentence* labels : {&source, &answer}) labels->push_back(target_vocabulary.word(kEnd));
  train::save_heat_map(path, weights, answer, source,
                       {.title = "Cross-attention", .x_label = "reading", .y_label = "writing"});
}

void Seq2Seq::save_config(const std::string& path) const {
  const nlohmann::json config{
      {"options", options_}, {"source", source_vocabulary.words()}, {"target", target_vocabulary.words()}};
  data::write_file(path, config.dump(1) + "\n");
}

Seq2Seq Seq2Seq::from_config(const std::string& path) {
  try {
    const auto config = nlohmann::json::parse(data::read_text(path));
    return {vocabulary_of({config.at("source").get<Sentence>()}), vocabulary_of({config.at("target").get<Sentence>()}),
            config.at("options").get<Seq2SeqOptions>()};
  } catch (const nlohmann::json::exception& error) {
    fail("{} does not describe a model: {}", path, error.what());
  }
}

}  // namespace example
