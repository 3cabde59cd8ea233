// Conv1d and Conv2d.
#pragma once

#include <heddle/autograd/ops/convolution.h>
#include <heddle/nn/layers/init.h>
#include <heddle/nn/module.h>

namespace heddle::nn {

struct ConvOptions {
  Size2 stride = 1;
  Size2 padding = 0;
  Size2 dilation = 1;
  int64_t groups = 1;
  bool bias = true;
};

template <int Spatial>
class Conv : public Module {
 public:
  Conv(int64_t in_channels, int64_t out_channels, Size2 kernel, const ConvOptions& options = {})
      : Module("Conv" + std::to_string(Spatial) + "d" + to_string(Shape{in_channels, out_channels} + taps(kernel))),
        options_{options.stride, options.padding, options.dilation, options.groups} {
    if (options.groups <= 0 || in_channels % options.groups != 0 || out_channels % options.groups != 0) {
      throw Error("Conv: the channels " + to_string(Shape{in_channels, out_channels}) + " do not divide into " +
                  std::to_string(options.groups) + " groups");
    }
    const Shape filter = Shape{in_channels / options.groups} + taps(kernel);
    weight = add("weight", init::fan_in_uniform(Shape{out_channels} + filter, filter.numel()));
    if (options.bias) bias = add("bias", init::fan_in_uniform({out_channels}, filter.numel()));
  }

  Tensor operator()(const Tensor& x) const { return (Spatial == 1 ? conv1d : conv2d)(x, weight, bias, options_); }

  Parameter weight, bias;

 private:
  static Shape taps(Size2 kernel) { return Spatial == 1 ? Shape{kernel.width} : Shape{kernel.height, kernel.width}; }

  heddle::ConvOptions options_;
};

using Conv1d = Conv<1>;
using Conv2d = Conv<2>;

}  // namespace heddle::nn
