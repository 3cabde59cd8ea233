// Blank lines are kept until the pairs are made, since they hold the other lines in their places.
#include <heddle/nn/data/files.h>
#include <heddle/nn/data/parallel.h>
#include <heddle/nn/data/text.h>
#include <heddle/tensor/check.h>

#include <algorithm>
#include <sstream>

namespace heddle::data {
namespace {

bool is_blank(const std::string& line) { return split_words(line).empty(); }

// Tools disagree on whether a stray carriage return ends a line, and a wrong guess would shift every later pair.
void refuse_stray_returns(const std::string& path) {
  const std::string bytes = read_file(path, "read_parallel");
  if (bytes.find('\n') == std::string::npos) return;
  for (size_t at = bytes.find('\r'); at < bytes.size() - 1; at = bytes.find('\r', at + 1)) {
    if (bytes[at + 1] == '\n') continue;
    fail("read_parallel: line {} of {} holds a stray carriage return, which may or may not end it; remove it",
         std::count(bytes.data(), &bytes[at], '\n') + 1, path);
  }
}

// Up to the last that is not blank.
std::vector<std::string> all_lines(const std::string& path) {
  std::istringstream text(read_text(path));
  refuse_stray_returns(path);
  std::vector<std::string> lines;
  for (std::string line; std::getline(text, line);) lines.push_back(line);
  while (!lines.empty() && is_blank(lines.back())) lines.pop_back();
  return lines;
}

}  // namespace

std::vector<LinePair> read_parallel(const std::string& source_path, const std::string& target_path) {
  const std::vector<std::string> sources = all_lines(source_path);
  const std::vector<std::string> targets = all_lines(target_path);
  require(sources.size() == targets.size(),
          "read_parallel: {} has {} lines but {} has {}; they must pair up line by line", source_path, sources.size(),
          target_path, targets.size());
  std::vector<LinePair> pairs;
  for (size_t i = 0; i < sources.size(); ++i) {
    if (!is_blank(sources[i]) && !is_blank(targets[i])) pairs.push_back({sources[i], targets[i]});
  }
  require(!pairs.empty(), "read_parallel: {} and {} hold no pair of lines", source_path, target_path);
  return pairs;
}

}  // namespace heddle::data
