// The two layouts of a corpus on disk: Multi30k's three parts, or one pair of files that is split here.
#include "corpus.h"

#include <fmt/core.h>
#include <heddle/nn/data/parallel.h>
#include <heddle/nn/data/words.h>

#include <filesystem>

namespace example {
namespace {

using namespace heddle;

// Every sentence is stored at the length of the longest.
constexpr size_t kMaxWords = 200;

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

}  // namespace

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

Corpus read_corpus(const std::string& path, const std::string& source, const std::string& target) {
  const auto read = [&](const std::string& stem) { return read_pairs(stem + "." + source, stem + "." + target); };
  if (!std::filesystem::is_directory(path) || std::filesystem::exists(path + "." + source)) return hold_out(read(path));
  return {read(path + "/train.lc.norm.tok"), read(path + "/val.lc.norm.tok"),
          read(path + "/test_2016_flickr.lc.norm.tok")};
}

}  // namespace example
