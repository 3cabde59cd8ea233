// Reverse-mode differentiation. Every op, built in or yours, declares its gradient through with_gradient.
#pragma once

#include <heddle/tensor/queue.h>
#include <heddle/tensor/tensor.h>

#include <functional>
#include <vector>

namespace heddle {

// Ops in its scope record no history.
using NoGrad = ModeGuard<&Modes::record_gradients, false>;

class BackwardPass;

// What a gradient rule sees of its op. Inputs and saved tensors are numbered as they were given to with_gradient.
class Backward {
 public:
  // The gradient of a result. In an op with several, it is undefined for those that nothing used.
  const Tensor& grad(int output = 0) const { return upstream_[output]; }
  // Throws if the tensor has been assigned to since.
  Tensor saved(int i) const;
  int input_count() const;
  const Shape& shape(int input) const;
  bool needs(int input) const;
  // Adds to an input's gradient, summed over the dimensions that were broadcast and converted to its dtype.
  void give(int input, const Tensor& gradient);
  // Adds row i of `rows` to row indices[i] of a matrix's gradient. A leaf keeps them as they are, for its optimizer.
  void give_rows(int input, const Tensor& indices, const Tensor& rows);
  // Whether this pass is itself recorded, for a second derivative. A rule made of ordinary ops need not ask.
  bool recorded() const {  // NOLINT(readability-convert-member-functions-to-static)
    return modes().record_gradients;
  }

 private:
  friend class BackwardPass;
  Backward(BackwardPass& pass, const std::shared_ptr<Node>& node, TensorList upstream)
      : pass_(pass), node_(node), upstream_(upstream) {}

  BackwardPass& pass_;
  const std::shared_ptr<Node>& node_;
  TensorList upstream_;
};

// It must give a gradient to each input that needs one. It should capture no tensor: list those as saved.
using GradientRule = std::function<void(Backward&)>;

// Whether an op on these inputs must record a gradient.
bool tracks_gradient(TensorList inputs);

// Returns `result` as the output of an op on `inputs`, whose gradient is `rule`. Any history that `result` had is
// left behind. `name` is a string literal. With no rule, a backward pass that reaches the op is an error.
Tensor with_gradient(const char* name, Tensor result, TensorList inputs, TensorList saved, GradientRule rule);
std::vector<Tensor> with_gradients(const char* name, std::vector<Tensor> results, TensorList inputs, TensorList saved,
                                   GradientRule rule);

struct GradOptions {
  Tensor upstream{};          // of the output; it may be left out for a scalar
  bool create_graph = false;  // record the pass, so that its results can be differentiated; implies retain_graph
  bool retain_graph = false;
  bool allow_unused = false;  // give an undefined tensor, not an error, for an input that the output did not use
};

// The gradients of `output` with respect to `inputs`. No tensor's grad() changes.
std::vector<Tensor> grad(const Tensor& output, TensorList inputs, const GradOptions& options = {});

}  // namespace heddle
