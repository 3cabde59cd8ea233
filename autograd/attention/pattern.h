// Pattern: which keys each query may see. Patterns are values that combine with & and |, and a rule of your own gets
// the same tiled kernel as a built-in one:
//   attention::rule([](Expr head, Expr i, Expr j) { return (i / 64 + j / 64) % 2 == 0; }) & attention::causal()
// i is a query's position and j a key's. With fewer queries than keys, the queries are the last positions.
#pragma once

#include <heddle/autograd/elementwise.h>

namespace heddle::attention {

// The tiles that a pattern leaves, in the form that kind::Attention describes.
struct TileList {
  int64_t heads = 0;  // 0 if there is no rule, and 1 if the rule is the same for every head
  Tensor tiles, masks;
};

class Pattern {
 public:
  // Every key.
  Pattern() = default;
  // `rule` takes the head, i, j and then the tables, which it may index. It works in integers and bools.
  // The tables are copied.
  explicit Pattern(const Elementwise& rule, TensorList tables = {});

  friend Pattern causal();
  friend Pattern operator&(const Pattern& a, const Pattern& b);
  friend Pattern operator|(const Pattern& a, const Pattern& b);

  // Kernels apply this part themselves, so it is not in the list of tiles.
  bool is_causal() const { return causal_; }
  // For the first `keys` of `capacity` keys. Lists are cached, and are found without visiting every pair.
  TileList tiles(int64_t heads, int64_t queries, int64_t keys, int64_t capacity, Device device) const;
  // As a dense bool tensor that broadcasts to (heads, queries, keys), for the definition and for pictures.
  Tensor mask(int64_t heads, int64_t queries, int64_t keys, Device device = {}) const;

 private:
  struct Rule;
  static Pattern join(const Pattern& a, const Pattern& b, bool both);

  bool causal_ = false;
  std::shared_ptr<Rule> rule_;
};

// j <= i.
Pattern causal();

template <class F>
Pattern rule(F function, TensorList tables = {}) {
  return Pattern(elementwise("attention rule", std::move(function)), tables);
}

}  // namespace heddle::attention
