// Sparse Transformer (Child et al., 2019): a near part and a far part, which together join any two tokens in two
// steps. With blocks of √N, the strided form costs N√N. The fixed form costs summary / block of full attention.
#include <heddle/nn/attention/tools.h>

namespace heddle::attention {

Variant sparse_transformer(const SparseTransformerOptions& options) {
  using Parts = SparseTransformerOptions::Parts;
  const int64_t block = at_least(1, "the block", options.block);
  const int64_t summary = at_least(0, "the summary", options.summary);
  require(summary <= block, "Sparse Transformer: a summary of {} does not fit a block of {}", summary, block);
  const Pattern near = summary == 0 ? local(block - 1) : block_local(block);
  const Pattern far =
      summary == 0 ? stride(block) : rule([=](Expr, Expr, Expr j) { return j % block >= block - summary; });
  const Pattern both = options.parts == Parts::by_head ? per_head({near, far}) : near | far;
  const auto make = [=](const Sizes& sizes, bool /*causal*/) {
    if (options.parts != Parts::by_layer) return Pattern(both);
    return sizes.layer % 2 == 0 ? near : far;
  };
  return patterned(make, {"Sparse Transformer"});
}

}  // namespace heddle::attention
