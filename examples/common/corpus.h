// Corpus: parallel text as lower-case words, in parts for training, validation and the test.
#pragma once

#include "seq2seq.h"

namespace example {

struct Corpus {
  Pairs train, validation, test;
};

Sentence words_of(const std::string& line);

// Very long pairs are left out, with a note.
Pairs read_pairs(const std::string& source_path, const std::string& target_path);

// A Multi30k folder, or the two files PATH.SOURCE and PATH.TARGET.
Corpus read_corpus(const std::string& path, const std::string& source, const std::string& target);

}  // namespace example
