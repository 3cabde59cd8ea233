// Each pattern is its rule.
#include <heddle/nn/attention/tools.h>

namespace heddle::attention {

Pattern block_local(int64_t block) {
  at_least(1, "the block", block);
  return rule([=](Expr, Expr i, Expr j) { return i / block == j / block; });
}

Pattern local(int64_t radius) {
  require(radius >= 0, "attention: the radius {} is negative", radius);
  return rule([=](Expr, Expr i, Expr j) { return abs(i - j) <= radius; });
}

Pattern dilated(int64_t radius, int64_t step) {
  return stride(step) & local(at_least(0, "the radius", radius) * at_least(1, "the step", step));
}

Pattern global(const std::vector<int64_t>& tokens) { return only_queries(tokens) | only_keys(tokens); }

Pattern per_head(const std::vector<Pattern>& patterns) {
  require(!patterns.empty(), "per_head: there are no patterns");
  const auto own = [&, count = std::ssize(patterns)](int64_t k) {
    return patterns[k] & rule([=](Expr head, Expr, Expr) { return head % count == k; });
  };
  Pattern all = own(0);
  for (int64_t k = 1; k < std::ssize(patterns); ++k) all = all | own(k);
  return all;
}

Pattern block_table(const Tensor& table, int64_t block) {
  at_least(1, "the block", block);
  require(table.dim() == 2 || table.dim() == 3, "block_table: the table {} is not ([heads,] query blocks, key blocks)",
          table.shape());
  const int64_t rows = table.size(-2);
  const int64_t columns = table.size(-1);
  const bool by_head = table.dim() == 3;
  const auto sees = [=](Expr head, Expr i, Expr j, Expr table) {
    const Expr row = by_head ? head * rows + minimum(i / block, rows - 1) : minimum(i / block, rows - 1);
    return i / block < rows && j / block < columns && table[row * columns + minimum(j / block, columns - 1)] != 0;
  };
  return rule(sees, {table});
}

// The candidates are cut into equal shares, and a hash picks one from each. It is plain integer arithmetic, so the
// tiles of any length are found from the rule, and nothing is stored.
Expr is_drawn(const RandomOptions& options, const Expr& head, const Expr& row, const Expr& candidate,
              const Expr& candidates) {
  constexpr int64_t kPrime = 1073741789;
  constexpr int64_t kMostDraws = 64;
  require(options.count >= 0 && options.count <= kMostDraws, "attention: {} random blocks are not 0 to {}",
          options.count, kMostDraws);
  const auto stir = [](const Expr& x, const Expr& more) {
    const Expr sum = (x + more * 632559379) % kPrime;
    return (sum * (sum + 40503) + 271828183) % kPrime;
  };
  const Expr key = stir(stir(stir(0, options.seed % kPrime), head), row);
  Expr drawn = false;
  for (int64_t share = 0; share < options.count; ++share) {
    const Expr first = share * candidates / options.count;
    const Expr size = (share + 1) * candidates / options.count - first;
    drawn = drawn || candidate == first + stir(key, share) % maximum(size, 1);
  }
  return drawn && candidates > 0;
}

Pattern random_blocks(const RandomOptions& options) {
  const int64_t block = at_least(1, "the block", options.block);
  if (options.causal) {
    return causal() & rule([=](Expr head, Expr i, Expr j) {
             return is_drawn(options, head, i / block, j / block, i / block + 1);
           });
  }
  return sized_rule([=](Expr head, Expr i, Expr j, Expr length) {
    return is_drawn(options, head, i / block, j / block, (length + block - 1) / block);
  });
}

}  // namespace heddle::attention
