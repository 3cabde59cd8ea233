// Score: a differentiable rule that edits each attention score before the softmax, inside the tiled kernel.
//   attention::score([](Expr s, Expr batch, Expr head, Expr i, Expr j, Expr slopes) { return s - slopes[head] * abs(i -
//   j); },
//                    {slopes})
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

  // On dense scores (batch, head, i, j), whose first query is at `position`.
  Tensor operator()(const Tensor& scores, int64_t position) const;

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

}  // namespace heddle::attention
