// Scores for models of text.
#pragma once

#include <heddle/tensor/tensor.h>

#include <cmath>
#include <string>
#include <vector>

namespace heddle::train {

// Corpus BLEU (Papineni et al., 2002) from 0 to 100, over runs of up to four tokens, with one reference a sentence.
// It is not smoothed: sacreBLEU gives the same with tokenize="none" and smooth_method="none".
double bleu(const std::vector<std::vector<std::string>>& answers,
            const std::vector<std::vector<std::string>>& references);

// F1 with the counts pooled over all samples and labels. Both tensors are bools of one shape. With nothing true, it is
// 0.
double micro_f1(const Tensor& predicted, const Tensor& wanted);

// Spearman's rank correlation. Equal values share the mean of their ranks. NaN if either side has only one value.
double spearman(const std::vector<double>& a, const std::vector<double>& b);

// From the mean cross-entropy a token, without label smoothing.
inline double perplexity(double loss) { return std::exp(loss); }

}  // namespace heddle::train
