// BigBird (Zaheer et al., 2020): a block's neighbours, the first and last blocks as global tokens, and random blocks
// from among the rest. A query costs (5 + count) blocks of keys.
#include <heddle/nn/attention/tools.h>

namespace heddle::attention {
namespace {

Pattern two_sided(const RandomOptions& options) {
  return sized_rule([options](Expr head, Expr i, Expr j, Expr length) {
    const Expr p = i / options.block;
    const Expr u = j / options.block;
    const Expr last = maximum(length - 1, 0) / options.block;
    // The candidates are blocks 1 to last - 1, without the window.
    const Expr window = clamp(p - 1, 1, maximum(last, 1));
    const Expr gap = clamp(p + 2, 1, maximum(last, 1)) - window;
    const Expr drawn = is_drawn(options, head, p, where(u < window, u, u - gap) - 1, maximum(last - 1 - gap, 0));
    return abs(p - u) <= 1 || p == 0 || u == 0 || p == last || u == last || drawn;
  });
}

// There is no last block yet, and the candidates are blocks 1 to p - 2.
Pattern one_sided(const RandomOptions& options) {
  return rule([options](Expr head, Expr i, Expr j) {
    const Expr p = i / options.block;
    const Expr u = j / options.block;
    return abs(p - u) <= 1 || u == 0 || is_drawn(options, head, p, u - 1, maximum(p - 2, 0));
  });
}

}  // namespace

Variant bigbird(const RandomOptions& options) {
  at_least(1, "the block", options.block);
  const auto make = [options](const Sizes& sizes, bool causal) {
    RandomOptions own = options;
    own.seed += sizes.layer;
    return causal ? one_sided(own) : two_sided(own);
  };
  return patterned(make, {"BigBird"});
}

}  // namespace heddle::attention
