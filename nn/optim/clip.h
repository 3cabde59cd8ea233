// Gradient clipping, for use between backward() and step().
#pragma once

#include <heddle/tensor/tensor.h>

namespace heddle::optim {

// Scales all the gradients by one factor, so that their joint Euclidean norm is at most max_norm, and returns the
// norm that they had. A gradient that is not finite is an error in the data, so the step changes no weight.
Tensor clip_grad_norm(TensorList parameters, double max_norm);

// Clamps each element of each gradient to [-limit, limit].
void clip_grad_value(TensorList parameters, double limit);

}  // namespace heddle::optim
