// ALiBi (Press, Smith and Lewis, 2022): no position embedding, but each head's scores fall with distance at a slope of
// its own. It costs what its pattern costs.
#pragma once

#include <heddle/autograd/ops/create.h>
#include <heddle/nn/attention/mechanism.h>

#include <bit>
#include <cmath>

namespace heddle::attention {

class Alibi : public Softmax {
 public:
  Alibi(const Pattern& pattern, int64_t heads) : Softmax(pattern) {
    // A geometric series down to 2^-8. Heads past a power of two take every other slope of the series twice as long.
    const auto whole = static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(heads)));
    for (int64_t h = 0; h < heads; ++h) {
      const double step = h < whole ? static_cast<double>(h + 1) : static_cast<double>(h - whole) + 0.5;
      slopes_.push_back(static_cast<float>(std::exp2(-8 * step / static_cast<double>(whole))));
    }
  }

  Tensor operator()(const Inputs& in, const nn::Context& context) const override {
    const Tensor slopes = tensor(slopes_, in.q.device());
    static const Score rule =
        score([](Expr s, Expr, Expr head, Expr i, Expr j, Expr slopes) { return s - slopes[head] * abs(i - j); },
              {tensor({1.0})});
    return mix(in, context, rule.with({slopes}));
  }

 private:
  std::vector<float> slopes_;
};

inline Variant alibi(const Pattern& pattern = {}) {
  return Variant([=](const Sizes& sizes) { return std::make_shared<Alibi>(pattern, sizes.heads); });
}

}  // namespace heddle::attention
