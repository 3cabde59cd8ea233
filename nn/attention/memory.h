// Memory: one layer's part of a cache. It holds tensors whose first dimension is the batch, and offers three ways to
// keep rows of (batch, heads, tokens, width).
#pragma once

#include <heddle/nn/module.h>

#include <functional>

namespace heddle::nn {

// Rows of x, (batch, heads, length, width), at an index that broadcasts to (batch, heads, count).
Tensor take_rows(const Tensor& x, const Tensor& index);
// The reverse: row i is added to row index[i] of `length` rows of zeros.
Tensor sum_rows(const Tensor& x, const Tensor& index, int64_t length);

struct Memory : StateDict {
  // Both return all of the tensor, which starts as zeros and has room to spare, so that steps share their plans.
  // Writes x from row `first` on.
  Tensor write(const std::string& name, const Tensor& x, int64_t first);
  // Writes one row a sample and head, at places that broadcast to (batch, heads, 1) and are below `end`.
  Tensor put(const std::string& name, const Tensor& x, const Tensor& places, int64_t end);

  // A queue: returns the `size` rows that it holds, followed by x. It then holds the last `size` of those, where each
  // sample has only counts[sample] rows in x. No gradient flows to an earlier call.
  Tensor push(const std::string& name, const Tensor& x, const Tensor& counts, int64_t size);

  // A further memory, for a mechanism that is made of two.
  Memory& inner() { return inner_.empty() ? inner_.emplace_back() : inner_[0]; }
  // Calls visit on each tensor, those of the inner memory too.
  void each(const std::function<void(Tensor&)>& visit);

  int64_t rows = 0;  // for the layer's own use

 private:
  std::vector<Memory> inner_;
  Tensor& with_room(const std::string& name, const Tensor& x, int64_t needed);
};

}  // namespace heddle::nn
