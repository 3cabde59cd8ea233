// Activation functions, and dropout. tanh is in math.h.
#pragma once

#include <heddle/tensor/tensor.h>

namespace heddle {

enum class Gelu : std::uint8_t { exact, tanh };

Tensor relu(const Tensor& x);
Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);
Tensor elu(const Tensor& x, double alpha = 1);
Tensor gelu(const Tensor& x, Gelu form = Gelu::exact);
Tensor sigmoid(const Tensor& x);
Tensor logsigmoid(const Tensor& x);
Tensor silu(const Tensor& x);
Tensor softplus(const Tensor& x);

// Zeroes each element with probability p and scales the rest by 1 / (1 - p). It stores no mask.
Tensor dropout(const Tensor& x, double p = 0.5, bool training = true);

}  // namespace heddle
