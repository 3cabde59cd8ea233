// A slip in a label would silently become a class of its own, so the ones that can be seen are refused.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <heddle/autograd/ops/create.h>
#include <heddle/nn/data/labelled.h>
#include <heddle/nn/data/table.h>
#include <heddle/nn/data/words.h>
#include <heddle/tensor/check.h>

#include <algorithm>

namespace heddle::data {
namespace {

std::vector<std::string> split_labels(std::string_view cell, const std::string& separators) {
  std::vector<std::string> labels;
  for (size_t start = 0; start < cell.size();) {
    const size_t end = std::min(cell.find_first_of(separators, start), cell.size());
    const std::string label = fmt::format("{}", fmt::join(split_words(cell.substr(start, end - start)), " "));
    if (!label.empty() && std::ranges::count(labels, label) == 0) labels.push_back(label);
    start = end + 1;
  }
  return labels;
}

void check_labels(const std::string& path, const std::vector<LabelledText>& texts) {
  const bool several = std::ranges::any_of(texts, [](const auto& text) { return text.labels.size() > 1; });
  std::map<std::vector<std::string>, std::pair<std::string, int64_t>> first_uses;
  for (const auto& [line, text, labels] : texts) {
    require(several || !labels.empty(), "read_labelled: line {} of {} has no label", line, path);
    for (const std::string& label : labels) {
      const auto& [spelling, first] =
          first_uses.try_emplace(tokenize_words(label, {.lower_case = true}), label, line).first->second;
      require(label == spelling, "read_labelled: line {} of {} has the label '{}', but line {} spells it '{}'", line,
              path, label, first, spelling);
    }
  }
}

}  // namespace

std::vector<LabelledText> read_labelled(const std::string& path, const LabelledOptions& options) {
  require(std::ranges::all_of(options.separators, [](unsigned char c) { return c < 0x80; }),
          "read_labelled: the separators '{}' are not all ASCII", options.separators);
  std::vector<LabelledText> texts;
  for (auto& [line, cells] : read_table(path, {options.text, options.label})) {
    require(!split_words(cells[0]).empty(), "read_labelled: line {} of {} has no text", line, path);
    texts.push_back({line, std::move(cells[0]), split_labels(cells[1], options.separators)});
  }
  check_labels(path, texts);
  return texts;
}

Tensor encode_labels(const std::vector<LabelledText>& texts, const Vocabulary& labels) {
  std::vector<bool> marks(texts.size() * labels.size());
  for (size_t i = 0; i < texts.size(); ++i) {
    for (const std::string& label : texts[i].labels) marks[i * labels.size() + labels.id(label)] = true;
  }
  return tensor(marks, {std::ssize(texts), labels.size()});
}

}  // namespace heddle::data
