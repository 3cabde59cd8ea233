// Texts with one label or several each, from two columns of a CSV or TSV file.
#pragma once

#include <heddle/nn/data/text.h>

namespace heddle::data {

struct LabelledText {
  int64_t line = 0;
  std::string text;
  std::vector<std::string> labels;  // each once
};

struct LabelledOptions {
  std::string text = "text", label = "label";  // the columns, as read_table takes them
  std::string separators = ",;|";              // each of these characters separates the labels in a cell
};

// A row with no text is an error. So is one with no label, unless some row has several. Labels lose the spaces around
// them, and two that differ only in case are an error.
std::vector<LabelledText> read_labelled(const std::string& path, const LabelledOptions& options = {});

// Bools, (texts, labels).
Tensor encode_labels(const std::vector<LabelledText>& texts, const Vocabulary& labels);

}  // namespace heddle::data
