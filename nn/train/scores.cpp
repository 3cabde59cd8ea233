// BLEU is the geometric mean of four precisions, times a penalty for answers that are too short in all.
#include <heddle/autograd/ops/math.h>
#include <heddle/nn/train/scores.h>
#include <heddle/tensor/check.h>

#include <algorithm>
#include <map>
#include <numeric>

namespace heddle::train {
namespace {

using Tokens = std::vector<std::string>;

constexpr int kOrders = 4;

std::map<Tokens, int64_t> count_runs(const Tokens& tokens, int length) {
  std::map<Tokens, int64_t> counts;
  for (auto at = tokens.begin(); tokens.end() - at >= length; ++at) ++counts[Tokens(at, at + length)];
  return counts;
}

// A run is right at most as often as its reference has it.
double precision(const std::vector<Tokens>& answers, const std::vector<Tokens>& references, int length) {
  int64_t right = 0;
  int64_t all = 0;
  for (size_t i = 0; i < answers.size(); ++i) {
    std::map<Tokens, int64_t> wanted = count_runs(references[i], length);
    for (const auto& [run, count] : count_runs(answers[i], length)) {
      right += std::min(count, wanted[run]);
      all += count;
    }
  }
  return right > 0 ? static_cast<double>(right) / static_cast<double>(all) : 0;
}

double total_length(const std::vector<Tokens>& sentences) {
  size_t total = 0;
  for (const Tokens& sentence : sentences) total += sentence.size();
  return static_cast<double>(total);
}

// Less their mean.
std::vector<double> centred_ranks(const std::vector<double>& values) {
  std::vector<double> sorted = values;
  std::ranges::sort(sorted);
  std::vector<double> ranks;
  for (const double value : values) {
    const auto [first, end] = std::equal_range(sorted.begin(), sorted.end(), value);
    ranks.push_back(static_cast<double>((first - sorted.begin()) - (sorted.end() - end)) / 2);
  }
  return ranks;
}

}  // namespace

double bleu(const std::vector<Tokens>& answers, const std::vector<Tokens>& references) {
  require(answers.size() == references.size(), "bleu: there are {} answers for {} references", answers.size(),
          references.size());
  double product = 1;
  for (int length = 1; length <= kOrders; ++length) product *= precision(answers, references, length);
  if (product == 0) return 0;
  const double brevity = std::exp(std::min(0.0, 1 - total_length(references) / total_length(answers)));
  return 100 * brevity * std::pow(product, 1.0 / kOrders);
}

double micro_f1(const Tensor& predicted, const Tensor& wanted) {
  require(predicted.shape() == wanted.shape(), "micro_f1: the predictions are {}, but the targets are {}",
          predicted.shape(), wanted.shape());
  const auto right = (predicted & wanted).sum().item<double>();
  return right > 0 ? 2 * right / (predicted.sum() + wanted.sum()).item<double>() : 0;
}

double spearman(const std::vector<double>& a, const std::vector<double>& b) {
  require(a.size() == b.size(), "spearman: there are {} values on one side and {} on the other", a.size(), b.size());
  const auto dot = [](const auto& x, const auto& y) { return std::inner_product(x.begin(), x.end(), y.begin(), 0.0); };
  const std::vector<double> x = centred_ranks(a);
  const std::vector<double> y = centred_ranks(b);
  return dot(x, y) / std::sqrt(dot(x, x) * dot(y, y));
}

}  // namespace heddle::train
