// Layers with no weights. Each gives an op the form that Sequential takes.
#pragma once

#include <heddle/autograd/ops/activations.h>
#include <heddle/autograd/ops/convolution.h>
#include <heddle/autograd/ops/math.h>
#include <heddle/autograd/ops/softmax.h>
#include <heddle/nn/module.h>

#include <functional>

namespace heddle::nn {

// Any function of one tensor as a layer.
class Function : public Module {
 public:
  Function(std::string label, std::function<Tensor(const Tensor&)> function)
      : Module(std::move(label)), function_(std::move(function)) {}

  Tensor operator()(const Tensor& x) const { return function_(x); }

 private:
  std::function<Tensor(const Tensor&)> function_;
};

struct Identity : Function {
  Identity() : Function("Identity", [](const Tensor& x) { return x; }) {}
};
struct Flatten : Function {
  explicit Flatten(int64_t first = 1, int64_t last = -1)
      : Function("Flatten", [=](const Tensor& x) { return x.flatten(first, last); }) {}
};

struct ReLU : Function {
  ReLU() : Function("ReLU", [](const Tensor& x) { return relu(x); }) {}
};
struct LeakyReLU : Function {
  explicit LeakyReLU(double negative_slope = 0.01)
      : Function("LeakyReLU", [=](const Tensor& x) { return leaky_relu(x, negative_slope); }) {}
};
struct ELU : Function {
  explicit ELU(double alpha = 1) : Function("ELU", [=](const Tensor& x) { return elu(x, alpha); }) {}
};
struct GELU : Function {
  explicit GELU(Gelu form = Gelu::exact) : Function("GELU", [=](const Tensor& x) { return gelu(x, form); }) {}
};
struct SiLU : Function {
  SiLU() : Function("SiLU", [](const Tensor& x) { return silu(x); }) {}
};
struct Sigmoid : Function {
  Sigmoid() : Function("Sigmoid", [](const Tensor& x) { return sigmoid(x); }) {}
};
struct Tanh : Function {
  Tanh() : Function("Tanh", [](const Tensor& x) { return tanh(x); }) {}
};
struct Softplus : Function {
  Softplus() : Function("Softplus", [](const Tensor& x) { return softplus(x); }) {}
};
struct Softmax : Function {
  explicit Softmax(int64_t dim) : Function("Softmax", [=](const Tensor& x) { return softmax(x, dim); }) {}
};
struct LogSoftmax : Function {
  explicit LogSoftmax(int64_t dim) : Function("LogSoftmax", [=](const Tensor& x) { return log_softmax(x, dim); }) {}
};

struct MaxPool1d : Function {
  explicit MaxPool1d(Size2 kernel, const PoolOptions& options = {})
      : Function("MaxPool1d", [=](const Tensor& x) { return max_pool1d(x, kernel, options); }) {}
};
struct MaxPool2d : Function {
  explicit MaxPool2d(Size2 kernel, const PoolOptions& options = {})
      : Function("MaxPool2d", [=](const Tensor& x) { return max_pool2d(x, kernel, options); }) {}
};
struct AvgPool1d : Function {
  explicit AvgPool1d(Size2 kernel, const PoolOptions& options = {})
      : Function("AvgPool1d", [=](const Tensor& x) { return avg_pool1d(x, kernel, options); }) {}
};
struct AvgPool2d : Function {
  explicit AvgPool2d(Size2 kernel, const PoolOptions& options = {})
      : Function("AvgPool2d", [=](const Tensor& x) { return avg_pool2d(x, kernel, options); }) {}
};
struct AdaptiveMaxPool1d : Function {
  explicit AdaptiveMaxPool1d(Size2 size)
      : Function("AdaptiveMaxPool1d", [=](const Tensor& x) { return adaptive_max_pool1d(x, size); }) {}
};
struct AdaptiveMaxPool2d : Function {
  explicit AdaptiveMaxPool2d(Size2 size)
      : Function("AdaptiveMaxPool2d", [=](const Tensor& x) { return adaptive_max_pool2d(x, size); }) {}
};
struct AdaptiveAvgPool1d : Function {
  explicit AdaptiveAvgPool1d(Size2 size)
      : Function("AdaptiveAvgPool1d", [=](const Tensor& x) { return adaptive_avg_pool1d(x, size); }) {}
};
struct AdaptiveAvgPool2d : Function {
  explicit AdaptiveAvgPool2d(Size2 size)
      : Function("AdaptiveAvgPool2d", [=](const Tensor& x) { return adaptive_avg_pool2d(x, size); }) {}
};

}  // namespace heddle::nn
