// The device scores and ranks the candidates, and the host keeps the sequences. A row that has finished is still fed,
// so that every step has the same shapes and reuses its plan.
#include <heddle/autograd/graph.h>
#include <heddle/autograd/ops/create.h>
#include <heddle/autograd/ops/index.h>
#include <heddle/autograd/ops/math.h>
#include <heddle/autograd/ops/reduce.h>
#include <heddle/autograd/ops/softmax.h>
#include <heddle/autograd/ops/sort.h>
#include <heddle/nn/transformer/generate.h>
#include <heddle/tensor/check.h>

#include <algorithm>
#include <cmath>

namespace heddle::nn {
namespace {

constexpr double kImpossible = -std::numeric_limits<double>::infinity();

// A batch on its way through the model: the tokens to feed next, and all that has a row for each sequence.
class Decoding {
 public:
  Decoding(const Step& step, std::vector<Tokens> prompts, const GenerateOptions& options)
      : step_(step),
        device_(options.device.value_or(options.memory.defined() ? options.memory.device() : Device())),
        memory_(options.memory),
        memory_lengths_(options.memory_lengths) {
    require(options.max_tokens >= 0, "generate: max_tokens is {}", options.max_tokens);
    for (const Tensor& rows : {memory_, memory_lengths_}) {
      if (rows.defined() && rows.size(0) != std::ssize(prompts))
        fail("generate: there are {} prompts, but the memory has {} rows", prompts.size(), rows.size(0));
    }
    int64_t longest = 0;
    for (Tokens& prompt : prompts) {
      if (options.begin) prompt.insert(prompt.begin(), *options.begin);
      require(!prompt.empty(), "generate: a prompt is empty, and there is no begin token");
      longest = std::max(longest, std::ssize(prompt));
    }
    Tokens padded;
    std::vector<int64_t> starts;
    for (const Tokens& prompt : prompts) {
      starts.push_back(longest - std::ssize(prompt));
      padded.insert(padded.end(), starts.back(), prompt.front());
      padded.insert(padded.end(), prompt.begin(), prompt.end());
    }
    tokens_ = tensor(padded, {std::ssize(prompts), longest}, device_);
    if (std::ranges::any_of(starts, [](int64_t start) { return start > 0; })) starts_ = tensor(starts, device_);
  }

  // The log-probabilities of each row's next token.
  Tensor predict() {
    const Tensor logits = step_(
        tokens_, memory_, {.causal = true, .starts = starts_, .memory_lengths = memory_lengths_, .cache = &cache_});
    require(logits.dim() == 3 && logits.size(0) == tokens_.size(0),
            "generate: the model gave {} for the tokens {}, and not (batch, length, vocabulary)", logits.shape(),
            tokens_.shape());
    cache_.advance(tokens_.size(1));
    return log_softmax(logits.select(1, -1).to(DType::f32), -1);
  }

  void feed(const Tokens& tokens) { tokens_ = tensor(tokens, {std::ssize(tokens), 1}, device_); }

  // Row i goes on from row parents[i], which has the same prompt. So what belongs to the prompt changes only when the
  // rows multiply.
  void branch(const std::vector<int64_t>& parents) {
    const Tensor rows = tensor(parents, device_);
    cache_.reorder(rows);
    for (Tensor* kept : {&starts_, &memory_, &memory_lengths_}) {
      if (kept->defined() && kept->size(0) != rows.size(0)) *kept = (*kept)[rows];
    }
  }

 private:
  NoGrad no_grad_;
  const Step& step_;
  Device device_;
  Tensor tokens_, starts_, memory_, memory_lengths_;
  Cache cache_;
};

// One token a row, (batch, 1).
Tensor choose(const Tensor& log_probabilities, const SamplingOptions& sampling) {
  if (sampling.temperature == 0) return log_probabilities.argmax(1, true);
  // With the largest at 0, a tiny temperature cannot overflow.
  const auto weigh = [&](const Tensor& x) { return softmax((x - x.amax(1, true)) / sampling.temperature, 1); };
  if (sampling.top_k == 0 && sampling.top_p == 1) return multinomial(weigh(log_probabilities), 1);
  const int64_t all = log_probabilities.size(1);
  const auto [best, tokens] = topk(log_probabilities, sampling.top_k > 0 ? std::min(sampling.top_k, all) : all);
  const Tensor weights = weigh(best);
  return gather(tokens, 1, multinomial(where(cumsum(weights, 1) - weights < sampling.top_p, weights, 0), 1));
}

void extend(Generated& sequence, int64_t token, double log_probability, const GenerateOptions& options) {
  require(!std::isnan(log_probability), "generate: the model's logits are not finite");
  sequence.tokens.push_back(token);
  sequence.score = sequence.log_probability = log_probability;
  sequence.finished = token == options.end;
}

double score_of(const Generated& sequence, BeamOptions beam) {
  const auto length = static_cast<double>(std::max<size_t>(sequence.tokens.size(), 1));
  return sequence.log_probability / std::pow(length, beam.length_penalty);
}

// Unlikely answers that end early can fill the list while the best is still being written, so a full list is not
// enough.
bool is_settled(const std::vector<Generated>& finished, const Generated& best_live, BeamOptions beam) {
  const auto beats_it = [&](const Generated& result) { return score_of(result, beam) >= score_of(best_live, beam); };
  return std::ssize(finished) >= beam.width && std::ranges::any_of(finished, beats_it);
}

void keep_best(std::vector<Generated>& results, BeamOptions beam) {
  for (Generated& result : results) result.score = score_of(result, beam);
  std::stable_sort(results.begin(), results.end(), [](const auto& a, const auto& b) { return a.score > b.score; });
  results.resize(std::min(std::ssize(results), beam.width));
}

}  // namespace

std::vector<Generated> generate(const Step& step, const std::vector<Tokens>& prompts, const GenerateOptions& options,
                                const SamplingOptions& sampling) {
  require(sampling.temperature >= 0, "generate: the temperature {} is not 0 or more", sampling.temperature);
  require(sampling.top_k >= 0, "generate: top_k {} is negative", sampling.top_k);
  require(sampling.top_p > 0 && sampling.top_p <= 1, "generate: top_p {} is not in (0, 1]", sampling.top_p);
  Decoding decoding(step, prompts, options);
  std::vector<Generated> results(prompts.size());
  for (int64_t t = 0; t < options.max_tokens && !std::ranges::all_of(results, &Generated::finished); ++t) {
    const Tensor log_probabilities = decoding.predict();
    const Tensor chosen = choose(log_probabilities, sampling);
    const auto gains = gather(log_probabilities, 1, chosen).to_vector<double>();
    const auto tokens = chosen.to_vector<int64_t>();
    for (int64_t row = 0; row < std::ssize(results); ++row) {
      if (results[row].finished) continue;
      extend(results[row], tokens[row], results[row].log_probability + gains[row], options);
      if (sampling.on_token) sampling.on_token(row, tokens[row]);
    }
    decoding.feed(tokens);
  }
  return results;
}

std::vector<std::vector<Generated>> beam_search(const Step& step, const std::vector<Tokens>& prompts,
                                                const GenerateOptions& options, BeamOptions beam) {
  require(beam.width > 0, "beam_search: the width {} is not positive", beam.width);
  require(std::isfinite(beam.length_penalty), "beam_search: the length penalty is {}", beam.length_penalty);
  Decoding decoding(step, prompts, options);
  const int64_t batch = std::ssize(prompts);
  std::vector<std::vector<Generated>> results(batch);
  std::vector<Generated> live(batch);  // one row a prompt at first, and then `width`, of which some may be impossible
  const auto possible = [](const Generated& sequence) { return sequence.log_probability != kImpossible; };

  for (int64_t t = 0; t < options.max_tokens && std::ranges::any_of(live, possible); ++t) {
    std::vector<float> so_far(live.size());
    std::ranges::transform(live, so_far.begin(), &Generated::log_probability);
    const Tensor next = decoding.predict();
    const int64_t vocabulary = next.size(1);
    const int64_t rows = std::ssize(live) / batch;
    // Each row can end in one way only, so twice the width leaves enough that go on.
    const int64_t count = std::min(2 * beam.width, rows * vocabulary);
    const auto best = topk((next + tensor(so_far, next.device()).unsqueeze(1)).reshape({batch, -1}), count);
    const auto totals = best.values.to_vector<double>();
    const auto places = best.indices.to_vector<int64_t>();

    std::vector<Generated> survivors(batch * beam.width, {.log_probability = kImpossible});
    std::vector<int64_t> parents(survivors.size());
    Tokens tokens(survivors.size());
    for (int64_t b = 0; b < batch; ++b) {
      const int64_t first = b * beam.width;
      std::fill_n(parents.begin() + first, beam.width, b * rows);
      for (int64_t rank = 0, row = first; rank < count && row < first + beam.width; ++rank) {
        const int64_t i = b * count + rank;
        const int64_t parent = b * rows + places[i] / vocabulary;
        if (!possible(live[parent]) || totals[i] == kImpossible) continue;
        Generated candidate = live[parent];
        extend(candidate, places[i] % vocabulary, totals[i], options);
        if (!candidate.finished) {
          parents[row] = parent;
          tokens[row] = candidate.tokens.back();
          survivors[row++] = std::move(candidate);
        } else if (rank < beam.width) {
          results[b].push_back(std::move(candidate));
        }
      }
      if (is_settled(results[b], survivors[first], beam))
        std::fill_n(survivors.begin() + first, beam.width, Generated{.log_probability = kImpossible});
    }
    live = std::move(survivors);
    decoding.branch(parents);
    decoding.feed(tokens);
  }

  for (int64_t row = 0; row < std::ssize(live); ++row) {
    if (possible(live[row])) results[row * batch / std::ssize(live)].push_back(live[row]);
  }
  for (std::vector<Generated>& found : results) keep_best(found, beam);
  return results;
}

}  // namespace heddle::nn
