// Reductions and running sums. Those that Tensor has as methods are offered as functions too.
#pragma once

#include <heddle/tensor/tensor.h>

namespace heddle {

inline Tensor sum(const Tensor& x, const Dims& dims = {}, bool keepdim = false) { return x.sum(dims, keepdim); }
inline Tensor mean(const Tensor& x, const Dims& dims = {}, bool keepdim = false) { return x.mean(dims, keepdim); }
inline Tensor argmax(const Tensor& x, std::optional<int64_t> dim = {}, bool keepdim = false) {
  return x.argmax(dim, keepdim);
}
inline Tensor argmin(const Tensor& x, std::optional<int64_t> dim = {}, bool keepdim = false) {
  return x.argmin(dim, keepdim);
}

// log(sum(exp(x))) with no overflow. Where every term is -inf, the result is -inf and the gradient 0.
Tensor logsumexp(const Tensor& x, const Dims& dims = {}, bool keepdim = false);

Tensor cumsum(const Tensor& x, int64_t dim);

// Undoes broadcasting: sums x down to a shape that broadcasts to its own.
Tensor sum_to(const Tensor& x, const Shape& shape);

}  // namespace heddle
