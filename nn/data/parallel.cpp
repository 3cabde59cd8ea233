// Blank lines are kept until the pairs are made, since they hold the other lines in their places.
#include <heddle/nn/data/parallel.h>
#include <heddle/nn/data/text.h>
#include <heddle/tensor/check.h>

#include <algorithm>
#include <sstream>

namespace heddle::data {
namespace {

std::vector<std::string> all_lines(const std::string& path) {
  std::istringstream text(read_text(path));
  std::vector<std::string> lines;
  for (std::string line; std::getline(text, line);) lines.push_back(line);
  return lines;
}

bool is_blank(const std::string& line) { return split_words(line).empty(); }

}  // namespace

std::vector<LinePair> read_parallel(const std::string& source_path, const std::string& target_path) {
  const std::vector<std::string> sources = all_lines(source_path);
  const std::vector<std::string> targets = all_lines(target_path);
  const int64_t count = std::min(std::ssize(sources), std::ssize(targets));
  for (const auto* lines : {&sources, &targets}) {
    require(std::all_of(lines->begin() + count, lines->end(), is_blank),
            "read_parallel: {} has {} lines but {} has {}; they must pair up line by line", source_path, sources.size(),
            target_path, targets.size());
  }
  std::vector<LinePair> pairs;
  for (int64_t i = 0; i < count; ++i) {
    if (!is_blank(sources[i]) && !is_blank(targets[i])) pairs.push_back({sources[i], targets[i]});
  }
  require(!pairs.empty(), "read_parallel: {} and {} hold no pair of lines", source_path, target_path);
  return pairs;
}

}  // namespace heddle::data
