// Translates between two languages with an encoder-decoder Transformer, word by word and in lower case.
#include <fmt/format.h>
#include <heddle/heddle.h>

#include <chrono>
#include <filesystem>
#include <iostream>

#include "common/run.h"
#include "common/seq2seq.h"

using namespace heddle;
using example::Pairs;
using example::Sentence;
using example::Seq2Seq;

namespace {

// Every sentence is stored at the length of the longest.
constexpr size_t kMaxWords = 200;

struct Settings {
  std::string source = "de", target = "en";
  std::string from;
  example::Seq2SeqOptions model;
  int64_t beams = 5;
};

struct Corpus {
  Pairs train, validation, test;
};

Sentence words_of(const std::string& line) { return data::tokenize_words(line, {.lower_case = true}); }

Pairs read_pairs(const std::string& source_path, const std::string& target_path) {
  Pairs pairs;
  const std::vector<data::LinePair> lines = data::read_parallel(source_path, target_path);
  for (const data::LinePair& line : lines) {
    Sentence source = words_of(line.source);
    Sentence target = words_of(line.target);
    if (std::max(source.size(), target.size()) > kMaxWords) continue;
    pairs.sources.push_back(std::move(source));
    pairs.targets.push_back(std::move(target));
  }
  if (const size_t skipped = lines.size() - pairs.sources.size(); skipped > 0)
    fmt::print("{}: leaving out {} pair(s) with over {} words a side\n", source_path, skipped, kMaxWords);
  return pairs;
}

// Two files give a twentieth of their pairs, evenly spaced and 1,000 at most, to validation, and as many to the test.
Corpus hold_out(const Pairs& all) {
  const size_t count = all.sources.size();
  if (count < 20) throw Error(fmt::format("there are {} pairs of lines, and training needs at least 20", count));
  const size_t period = std::max<size_t>(20, (count + 999) / 1000);
  Corpus corpus;
  for (size_t i = 0; i < count; ++i) {
    Pairs& part = i % period == 0 ? corpus.test : i % period == 1 ? corpus.validation : corpus.train;
    part.sources.push_back(all.sources[i]);
    part.targets.push_back(all.targets[i]);
  }
  return corpus;
}

Corpus read_corpus(const std::string& data, const Settings& settings) {
  if (data.empty()) throw Error("give --data PATH, or start with `./run translate`, which fetches Multi30k");
  const auto read = [&](const std::string& stem) {
    return read_pairs(stem + "." + settings.source, stem + "." + settings.target);
  };
  if (!std::filesystem::is_directory(data) || std::filesystem::exists(data + "." + settings.source))
    return hold_out(read(data));
  return {read(data + "/train.lc.norm.tok"), read(data + "/val.lc.norm.tok"),
          read(data + "/test_2016_flickr.lc.norm.tok")};
}

void test(const Seq2Seq& model, const Pairs& pairs, int64_t beams, example::Run& run) {
  const std::vector<Sentence> answers = model.translate(pairs.sources, beams);
  run.add_results({{"bleu", train::bleu(answers, pairs.targets)}});
  std::string lines;
  for (const Sentence& answer : answers) lines += fmt::format("{}\n", fmt::join(answer, " "));
  data::write_file(run.path("translations.txt"), lines);
  model.draw_attention(run.path("attention.svg"), pairs.sources[0], answers[0]);
  for (size_t i = 0; i < std::min<size_t>(answers.size(), 3); ++i) {
    fmt::print("\n   source: {}\n    model: {}\nreference: {}\n", fmt::join(pairs.sources[i], " "),
               fmt::join(answers[i], " "), fmt::join(pairs.targets[i], " "));
  }
  fmt::print("\nIts attention is drawn in {}. To translate lines that you type: ./run translate --from {}\n",
             run.path("attention.svg"), run.path(""));
}

void train_translator(const example::Flags& flags, const Settings& settings) {
  if (settings.beams < 1) throw Error("--beams must be 1 or more");
  const Corpus corpus = read_corpus(flags.data, settings);
  const Seq2Seq model(example::vocabulary_of(corpus.train.sources, 2), example::vocabulary_of(corpus.train.targets, 2),
                      settings.model);
  model.to(flags.device);
  fmt::print("{} training pairs; vocabularies of {} and {} words\n", corpus.train.sources.size(),
             model.source_vocabulary.size(), model.target_vocabulary.size());
  data::DataLoader loader(model.samples(corpus.train), {.batch_size = flags.batch_size.value_or(128),
                                                        .shuffle = true,
                                                        .device = flags.device,
                                                        .by_length = data::BucketOptions{}});
  const data::DataLoader validation(model.samples(corpus.validation),
                                    {.batch_size = 128, .device = flags.device, .by_length = data::BucketOptions{}});

  optim::AdamW optimizer(model.parameters(), {.lr = 0.001, .betas = {0.9, 0.98}, .weight_decay = 0.1});
  const auto evaluate = [&]() -> example::Metrics {
    const double loss = model.loss(validation);
    return {{"val_loss", loss}, {"val_perplexity", train::perplexity(loss)}};
  };
  example::Run run(flags, model, optimizer, loader, {.epochs = 10, .evaluate = evaluate});
  optimizer.set_schedule(optim::linear_decay(run.length(), {.warmup = std::min<int64_t>(200, run.length() / 10)}));
  model.save_config(run.path("config.json"));

  double tokens = 0;
  std::chrono::duration<double> time{};
  while (run.next_epoch()) {
    const auto start = std::chrono::steady_clock::now();
    for (auto [source, target] : loader) {
      optimizer.zero_grad();
      const Tensor loss = model.loss(source, target, 0.1);
      loss.backward();
      optimizer.step();
      tokens += static_cast<double>(source.numel() + target.numel() - target.size(0));  // the last column is not fed
      if (!run.step(loss, target.size(0))) break;
    }
    synchronize();
    time += std::chrono::steady_clock::now() - start;
  }

  if (tokens > 0) {
    run.add_results({{"padded_tokens_per_second", tokens / time.count()},
                     {"microseconds_per_padded_token", 1e6 * time.count() / tokens}});
  }
  test(model, corpus.test, settings.beams, run);
}

// Each line is answered at once, and a blank one by a blank one.
void translate_input(const example::Flags& flags, const Settings& settings) {
  const Seq2Seq model = Seq2Seq::from_config(settings.from + "/config.json");
  load(settings.from + "/model.safetensors", model);
  model.to(flags.device);
  model.eval();
  for (std::string line; std::getline(std::cin, line);) {
    if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);  // a byte-order mark
    const Sentence words = words_of(line);
    fmt::print("{}\n", fmt::join(words.empty() ? words : model.translate({words}, settings.beams)[0], " "));
  }
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  const example::Program program{
      .name = "translate",
      .about = "Trains a Transformer to translate, or translates with one that is trained.",
      .data_help =
          "A Multi30k folder (./run fetches it by default), or NAME for the parallel files NAME.de and NAME.en",
      .options = {{"--source", &settings.source, "The language to read, as its files' names end"},
                  {"--target", &settings.target, "The language to write"},
                  {"--from", &settings.from, "Translate the lines of standard input with the run in this folder"},
                  {"--beams", &settings.beams, "Width of the beam search; 1 is greedy"},
                  {"--width", &settings.model.width, "Of the model"},
                  {"--heads", &settings.model.heads, "Of each attention layer"},
                  {"--layers", &settings.model.layers, "Of the encoder, and of the decoder"},
                  {"--dropout", &settings.model.dropout, "Its rate"}}};
  return example::main(argc, argv, program, [&](const example::Flags& flags) {
    (settings.from.empty() ? train_translator : translate_input)(flags, settings);
  });
}
