// Added global tokens, and ETC (Ainslie et al., 2020), which gives them segments and labels every pair: by its clipped
// distance within a stream, and by membership between the two. A query costs 2 radius + 1 + globals keys.
#include <heddle/nn/attention/tools.h>

namespace heddle::attention {
namespace {

Pattern first_tokens_global(int64_t count) {
  return rule([=](Expr, Expr i, Expr j) { return i < count || j < count; });
}

class Etc : public Softmax {
 public:
  Etc(const Sizes& sizes, const EtcOptions& options, const Pattern& pattern, Score labelled)
      : Softmax(pattern),
        labelled_(std::move(labelled)),
        labels_(add("labels", nn::init::normal({sizes.heads, sizes.head_width, 2 * options.clip + 3}, 0, 0.02))) {}

 private:
  Score score(const Inputs& in) const override {
    const Tensor bias = matmul(in.q, labels_) / std::sqrt(static_cast<double>(in.q.size(3)));
    return labelled_.with({bias, strides_of(bias)});
  }

  Score labelled_;
  nn::Parameter labels_;
};

}  // namespace

Variant added_globals(int64_t count, const Pattern& pattern) {
  Variant variant = pattern | first_tokens_global(at_least(0, "the number of global tokens", count));
  variant.traits.added_tokens = count;
  return variant;
}

Variant etc(const EtcOptions& options) {
  const int64_t globals = at_least(0, "the number of global tokens", options.globals);
  const int64_t segment = at_least(1, "the segment", options.segment);
  const int64_t clip = at_least(0, "the clip", options.clip);
  const auto segment_of = [=](const Expr& token) { return where(token < globals, token, (token - globals) / segment); };
  const auto sees = [=](Expr, Expr i, Expr j) {
    const Expr of_long = options.restricted ? segment_of(j) == i : Expr(true);
    return j < globals || where(i < globals, of_long, abs(i - j) <= options.radius);
  };
  const auto labelled = [=](Expr s, Expr batch, Expr head, Expr i, Expr j, Expr bias, Expr strides) {
    const Expr across = where(segment_of(i) == segment_of(j), clip + 1, clip + 2);
    const Expr label = where((i < globals) == (j < globals), clamp(j - i, -clip, clip), across);
    return s + bias[start_of(strides, batch, head, i) + clip + label];
  };
  const Traits traits{.name = "ETC",
                      .why_not_causal = "its global tokens read the whole sequence, and every token reads them",
                      .added_tokens = globals};
  return Variant::of<Etc>(traits, options, rule(sees), score(labelled, {tensor({1.0}), tensor({0})}));
}

}  // namespace heddle::attention
