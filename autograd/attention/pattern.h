// Pattern: which keys each query may see. Patterns are values that combine with & and |, and a rule of your own gets
// the same tiled kernel as a built-in one:
//   attention::rule([](Expr head, Expr i, Expr j) { return (i / 64 + j / 64) % 2 == 0; }) & attention::causal()
// i is a query's position and j a key's. With fewer queries than keys, the queries are the last positions.
#pragma once

#include <heddle/autograd/elementwise.h>

namespace heddle::attention {

// The tiles that a pattern leaves, in the form that kind::Attention describes.
struct TileList {
  int64_t samples = 0, heads = 0;  // 0 if there is no rule, and 1 where all share one list
  Tensor tiles, masks;
};

class Pattern {
 public:
  // Every key.
  Pattern() = default;
  // `rule` takes the head, i, j, with `sized` the sample's length, and then the tables, which it may index.
  // It works in integers and bools. The tables are copied.
  explicit Pattern(const Elementwise& rule, TensorList tables = {}, bool sized = false);

  friend Pattern causal();
  friend Pattern stride(int64_t step);
  friend Pattern only_queries(std::vector<int64_t> tokens);
  friend Pattern only_keys(std::vector<int64_t> tokens);
  friend Pattern operator&(const Pattern& a, const Pattern& b);
  friend Pattern operator|(const Pattern& a, const Pattern& b);

  // Kernels apply this part themselves, so it is not in the list of tiles.
  bool is_causal() const { return causal_; }
  bool has_rule() const { return rule_ != nullptr; }
  bool reads_length() const;
  // A pattern that does must be told them before it is used.
  bool has_lengths() const { return !lengths_.empty(); }
  Pattern with_lengths(std::vector<int64_t> lengths) const;

  // For the first `keys` of `capacity` keys. Lists are cached, and are found without visiting every pair.
  TileList tiles(int64_t heads, int64_t queries, int64_t keys, int64_t capacity, Device device) const;
  // As a dense bool tensor that broadcasts to (batch, heads, queries, keys), for the definition.
  Tensor mask(int64_t batch, int64_t heads, int64_t queries, int64_t keys, Device device) const;
  // The same at positions that broadcast to that shape.
  Tensor mask(int64_t heads, const Tensor& i, const Tensor& j) const;
  // Whether a query at `from` or later might see a key. A cache need not keep the others.
  bool may_see_again(int64_t heads, int64_t key, int64_t from) const;

  // Strides and scattered tokens touch every tile, unless they are gathered first. Empty if there are none.
  struct Part;
  std::vector<Part> parts() const;

 private:
  struct Term;
  struct Rule;
  explicit Pattern(std::vector<Term> terms, bool causal = false);
  std::vector<Term> terms(bool with_order) const;

  bool causal_ = false;
  std::shared_ptr<Rule> rule_;
  std::vector<int64_t> lengths_;
};

// Some of a pattern's pairs, which no other part has. Its own pattern counts the tokens as they lie once gathered.
struct Pattern::Part {
  int64_t period;                      // above 1, sample b * period + r holds tokens r, r + period, ... of sample b
  std::vector<int64_t> queries, keys;  // if either is not empty, only these tokens
  Pattern pattern;
};

// j <= i.
Pattern causal();
// i - j is a multiple of the step.
Pattern stride(int64_t step);
// These queries see every key, and these keys are seen by every query.
Pattern only_queries(std::vector<int64_t> tokens);
Pattern only_keys(std::vector<int64_t> tokens);

template <class F>
Pattern rule(F function, TensorList tables = {}) {
  return Pattern(elementwise("attention rule", std::move(function)), tables);
}

// A rule of (head, i, j, length), where the length is the sample's own. It cannot be causal.
template <class F>
Pattern sized_rule(F function, TensorList tables = {}) {
  return Pattern(elementwise("attention rule", std::move(function)), tables, true);
}

}  // namespace heddle::attention
