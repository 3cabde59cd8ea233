// Matrix products.
#pragma once

#include <heddle/tensor/tensor.h>

namespace heddle {

// As NumPy's @: the leading dimensions broadcast, and a vector is a row on the left and a column on the right.
Tensor matmul(const Tensor& a, const Tensor& b);

// x (..., in) times the transpose of weight (out, in), plus bias (out).
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

}  // namespace heddle
