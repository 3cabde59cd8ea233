// A convolution along the sequence whose width is its stride, for each head's keys and for its values.
// It starts as the mean of each group.
#pragma once

#include <heddle/nn/attention/tools.h>

namespace heddle::attention {

struct Compressor : nn::Module {
  Compressor(const Sizes& sizes, int64_t ratio)
      : ratio(at_least(1, "the ratio", ratio)),
        weight(add("weight", repeat(eye(sizes.head_width) / ratio, {2, sizes.kv_heads, ratio, 1}))) {}

  // From packed keys and values to one row for each `ratio` of them. A short last group is filled with zeros.
  Tensor operator()(const Tensor& rows) const {
    const Tensor groups = whole_blocks(rows, ratio).unflatten(2, {-1, ratio}).unflatten(4, {2, -1});
    return matmul(groups.permute({0, 4, 1, 2, 3, 5}).flatten(4), weight).permute({0, 2, 3, 1, 4}).flatten(3);
  }

  int64_t ratio;
  nn::Parameter weight;  // (2, heads, ratio × head width, head width)
};

}  // namespace heddle::attention
