// ALiBi (Press, Smith and Lewis, 2022): no position embedding, but each head's scores fall with distance at a slope of
// its own. It costs what its pattern costs.
#include <heddle/nn/attention/tools.h>

#include <bit>

namespace heddle::attention {
namespace {

class Alibi : public Softmax {
 public:
  Alibi(const Sizes& sizes, const Pattern& pattern) : Softmax(pattern) {
    // A geometric series down to 2^-8. Heads past a power of two take every other slope of the series twice as long.
    const auto whole = static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(sizes.heads)));
    for (int64_t h = 0; h < sizes.heads; ++h) {
      const double step = h < whole ? static_cast<double>(h + 1) : static_cast<double>(h - whole) + 0.5;
      slopes_.push_back(static_cast<float>(std::exp2(-8 * step / static_cast<double>(whole))));
    }
  }

 private:
  Score score(const Inputs& in) const override {
    static const Score fading = attention::score(
        [](Expr s, Expr, Expr head, Expr i, Expr j, Expr slopes) { return s - slopes[head] * abs(i - j); },
        {tensor({1.0})});
    return fading.with({tensor(slopes_, in.q.device())});
  }

  std::vector<float> slopes_;
};

}  // namespace

Variant alibi(const Pattern& pattern) { return Variant::of<Alibi>({"ALiBi"}, pattern); }

}  // namespace heddle::attention
