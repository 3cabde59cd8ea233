// Writing tokens one at a time with key-value caches: greedily, by sampling, or by beam search.
// Gradients are off meanwhile. Call eval() on the model first, or its dropout stays on.
#pragma once

#include <heddle/nn/attention/context.h>

#include <functional>

namespace heddle::nn {

using Tokens = std::vector<int64_t>;

// The model: a function of (tokens, context), or of (tokens, memory, context) if it has an encoder. The tokens are the
// new ones only, (batch, length). It gives logits, (batch, length, vocabulary), and may give just the last position's.
class Step {
 public:
  template <std::invocable<const Tensor&, const Context&> F>
  Step(F model) : call_([model](const Tensor& x, const Tensor&, const Context& c) { return model(x, c); }) {}
  template <std::invocable<const Tensor&, const Tensor&, const Context&> F>
  Step(F model) : call_(std::move(model)) {}

  Tensor operator()(const Tensor& tokens, const Tensor& memory, const Context& context) const {
    return call_(tokens, memory, context);
  }

 private:
  std::function<Tensor(const Tensor&, const Tensor&, const Context&)> call_;
};

struct GenerateOptions {
  int64_t max_tokens = 100;           // new ones, counting the end token
  std::optional<int64_t> begin{};     // put before each prompt, which may then be empty
  std::optional<int64_t> end{};       // a sequence finishes with it
  Tensor memory{}, memory_lengths{};  // an encoder's output, with one row a prompt
  std::optional<Device> device{};     // the model's; by default, that of the memory, or else the CPU
};

struct SamplingOptions {
  double temperature = 0;  // 0 takes the likeliest token
  int64_t top_k = 0;       // draw from this many of the likeliest; 0 means all
  double top_p = 1;        // and then from the fewest of those that hold this much of their probability
  std::function<void(int64_t prompt, int64_t token)> on_token{};  // called as each token is chosen
};

struct BeamOptions {
  int64_t width = 4;
  double length_penalty = 1;  // results are ranked by log_probability / length^length_penalty
};

struct Generated {
  Tokens tokens;               // the new ones, with the end token if it came
  double log_probability = 0;  // of those tokens under the model, before any temperature or cut
  double score = 0;            // the same, after a beam search's length penalty
  bool finished = false;       // by the end token, and not by max_tokens
};

// One result a prompt. The prompts may differ in length.
std::vector<Generated> generate(const Step& step, const std::vector<Tokens>& prompts,
                                const GenerateOptions& options = {}, const SamplingOptions& sampling = {});

// For each prompt, up to `width` results, the best first. A prompt's search stops when that many have finished, and
// one of them scores at least as well as every sequence that is still going.
std::vector<std::vector<Generated>> beam_search(const Step& step, const std::vector<Tokens>& prompts,
                                                const GenerateOptions& options = {}, BeamOptions beam = {});

}  // namespace heddle::nn
