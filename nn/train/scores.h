// Scores for models of text.
#pragma once

#include <cmath>
#include <string>
#include <vector>

namespace heddle::train {

// Corpus BLEU (Papineni et al., 2002) from 0 to 100, over runs of up to four tokens, with one reference a sentence.
// It is not smoothed: sacreBLEU gives the same with tokenize="none" and smooth_method="none".
double bleu(const std::vector<std::vector<std::string>>& answers,
            const std::vector<std::vector<std::string>>& references);

// From the mean cross-entropy a token, without label smoothing.
inline double perplexity(double loss) { return std::exp(loss); }

}  // namespace heddle::train
