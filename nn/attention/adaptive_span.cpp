// Adaptive span (Sukhbaatar et al., 2019): each head learns how far back it looks. Weights fade to 0 over a ramp past
// the span z, and a penalty keeps z short. A query costs z + ramp keys.
#include <heddle/nn/attention/tools.h>

#include <mutex>

namespace heddle::attention {
namespace {

class AdaptiveSpan : public Softmax {
 public:
  AdaptiveSpan(const Sizes& sizes, const AdaptiveSpanOptions& options, Score fading)
      : options_(options), fading_(std::move(fading)), shares_(add("spans", full(sizes.heads, options.start))) {}

 private:
  // The tiles to visit depend on the spans, so each call reads them. The windows grow a whole tile at a time.
  Pattern pattern(const Inputs& /*in*/) const override {
    std::vector<int64_t> windows;
    bool outside = false;
    for (const double share : shares_.to_vector<double>()) {
      outside = outside || share < 0 || share > 1;
      const double span = share > 0 ? std::min(share, 1.0) * static_cast<double>(options_.max_span) : 0;
      windows.push_back(std::min(blocks_in(std::lround(std::ceil(span)) + options_.ramp, 64) * 64, options_.max_span));
    }
    if (outside) shares_.assign(clamp(shares_.detach(), 0, 1));  // where the last update left them
    const std::lock_guard lock(mutex_);
    if (windows != windows_)
      pattern_ = rule([](Expr head, Expr i, Expr j, Expr windows) { return i - j < windows[head]; }, {tensor(windows)});
    windows_ = windows;
    return pattern_;
  }

  Score score(const Inputs& /*in*/) const override {
    const Tensor spans = widen(shares_) * options_.max_span;
    return fading_.with({training() ? with_penalty(spans, options_.penalty * spans.mean()) : spans});
  }

  AdaptiveSpanOptions options_;
  Score fading_;
  nn::Parameter shares_;
  mutable std::mutex mutex_;
  mutable std::vector<int64_t> windows_;
  mutable Pattern pattern_;
};

}  // namespace

Variant adaptive_span(const AdaptiveSpanOptions& options) {
  at_least(1, "max_span", options.max_span);
  require(options.start >= 0 && options.start <= 1, "Adaptive span: the start {} is not a share in [0, 1]",
          options.start);
  const auto fading = [ramp = at_least(1, "the ramp", options.ramp)](Expr s, Expr, Expr head, Expr i, Expr j,
                                                                     Expr spans) {
    const Expr mask = (spans[head] - (i - j)) / ramp + 1;
    return where(mask >= 1, s, where(mask > 0, s + log(maximum(mask, 1e-20)), -INFINITY));
  };
  return Variant::of<AdaptiveSpan>({.name = "Adaptive span", .only_causal = true}, options,
                                   score(fading, {tensor({1.0})}));
}

}  // namespace heddle::attention
