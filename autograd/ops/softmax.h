// Softmax and its logarithm along one dimension.
#pragma once

#include <heddle/tensor/tensor.h>

namespace heddle {

Tensor softmax(const Tensor& x, int64_t dim);
Tensor log_softmax(const Tensor& x, int64_t dim);

}  // namespace heddle
