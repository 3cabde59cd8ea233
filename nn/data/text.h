// Reading UTF-8 text, and numbering its words.
#pragma once

#include <heddle/tensor/tensor.h>

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace heddle::data {

// With no byte-order mark, and \n for every kind of line end. Anything but UTF-8 is an error.
std::string read_text(const std::string& path);
// The lines that are not blank.
std::vector<std::string> read_lines(const std::string& path);
// The runs between white space, which includes Unicode's other spaces. A letter and a separate accent become
// one character (NFC), so that a word has one spelling.
std::vector<std::string> split_words(std::string_view text);

struct VocabularyOptions {
  std::vector<std::string> specials{};  // these come first, and "<unk>" then stands for every word left out
  int64_t min_count = 1;
  int64_t max_size = INT64_MAX;  // counting the specials
};

class Vocabulary {
 public:
  // Numbers the words from the most frequent down, and ties in order of first use. So Vocabulary(v.words()) is v.
  explicit Vocabulary(const std::vector<std::string>& text, const VocabularyOptions& options = {});

  int64_t size() const { return std::ssize(words_); }
  const std::vector<std::string>& words() const { return words_; }
  const std::string& word(int64_t id) const;
  bool contains(const std::string& word) const { return ids_.contains(word); }
  // An unknown word is "<unk>", or an error if the vocabulary lacks that too.
  int64_t id(const std::string& word) const;
  // i64, with one element a word.
  Tensor encode(const std::vector<std::string>& text) const;

 private:
  std::vector<std::string> words_;
  std::map<std::string, int64_t> ids_;
};

}  // namespace heddle::data
