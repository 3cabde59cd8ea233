// How both attention kernels address a tensor of (batch, heads, length, width) whose last dimension is dense.
#pragma once

#include <heddle/backends/host.h>

namespace heddle::cpu {

// The rows of one head.
struct Head {
  float* data;
  int64_t stride;
  Head from(int64_t row) const { return {data + row * stride, stride}; }
};

inline Head head_of(const Frame& frame, const Operand& operand, int64_t batch, int64_t head) {
  const Shape& strides = operand.layout.strides;
  return {frame.data<float>(operand) + batch * strides[0] + head * strides[1], strides[2]};
}

}  // namespace heddle::cpu
