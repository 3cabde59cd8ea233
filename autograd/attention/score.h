// Score: a differentiable rule that edits each attention score before the softmax, inside the tiled kernel.
//   auto fade = [](Expr s, Expr batch, Expr head, Expr i, Expr j, Expr rates) { return s - rates[head] * (i - j); };
//   attention::score(fade, {rates})
// Its last parameters are tables, which it indexes in row-major order and which get gradients. An index must be valid
// for every pair, also those that the pattern hides. A score of -inf hides its key.
#pragma once

#include <heddle/autograd/elementwise.h>

namespace heddle::attention {

class Score {
 public:
  // No change.
  Score() = default;
  Score(const Elementwise& rule, TensorList tables);

  // The same rule on other tables. Making a Score traces its rule, so a layer makes one once and calls this.
  Score with(TensorList tables) const;

  bool defined() const { return traced_ != nullptr; }
  const std::vector<Tensor>& tables() const { return tables_; }

  // On dense scores (batch, head, i, j), at positions that broadcast to them.
  Tensor operator()(const Tensor& scores, const Tensor& i, const Tensor& j) const;

  // The rule as kind::Attention takes it.
  struct Traced {
    Elementwise rule;
    std::vector<DType> dtypes;  // of the tables
    std::shared_ptr<const Program> value, gradient;
    std::array<std::int8_t, 16> gradient_tables{};
  };
  const Traced& traced() const { return *traced_; }

 private:
  std::shared_ptr<const Traced> traced_;
  std::vector<Tensor> tables_;
};

template <class F>
Score score(F function, TensorList tables = {}) {
  return Score(elementwise("attention score", std::move(function)), tables);
}

// A rule reads element (batch, head, row, column) of a table as table[start_of(strides, batch, head, row) + column],
// where `strides` is a further table that this makes. A dimension of size 1 serves every index.
Tensor strides_of(const Tensor& table);
inline Expr start_of(const Expr& strides, const Expr& batch, const Expr& head, const Expr& row = 0) {
  return strides[0] * batch + strides[1] * head + strides[2] * row;
}

// Hides the keys that are false in (batch, heads, keys).
Score visible_keys(const Tensor& visible);

}  // namespace heddle::attention
