// Sorting. It is stable, and NaN counts as the largest value.
#pragma once

#include <heddle/tensor/tensor.h>

namespace heddle {

ValuesIndices sort(const Tensor& x, int64_t dim = -1, bool descending = false);
Tensor argsort(const Tensor& x, int64_t dim = -1, bool descending = false);
ValuesIndices topk(const Tensor& x, int64_t k, int64_t dim = -1, bool largest = true);

}  // namespace heddle
