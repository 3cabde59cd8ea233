// How the attention kernels want a tensor of (batch, heads, length, width) to lie in memory, and its lengths.
#pragma once

#include <heddle/tensor/tensor.h>

namespace heddle::attention {

inline Tensor with_dense_rows(const Tensor& x) {
  return x.size(3) == 1 || x.layout().strides[3] == 1 ? x : x.contiguous();
}

// In the order of `like`, whose heads mostly lie side by side, so that merging them afterwards is a view.
inline Tensor allocate_heads(const Tensor& like, int64_t width) {
  Dims order = like.layout().memory_order();
  std::stable_partition(order.begin(), order.end(), [](int64_t d) { return d != 3; });
  return Tensor::allocate_as(Layout::dense(like.shape().with(3, width), order), like.options());
}

// One i64 a sample. Any outside [0, most] is an error in the data.
Tensor checked_lengths(const Tensor& lengths, int64_t batch, int64_t most);

}  // namespace heddle::attention
