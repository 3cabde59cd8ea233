// Sampler: draws indices in proportion to fixed weights, by Walker's alias method (1977). A draw takes constant time,
// where one of multinomial's takes time in the number of weights.
#pragma once

#include <heddle/nn/module.h>

namespace heddle::nn {

class Sampler : public Module {
 public:
  explicit Sampler(const std::vector<double>& weights);

  // i64, drawn with replacement.
  Tensor operator()(const Shape& shape) const;

 private:
  Parameter share_, alias_;
};

}  // namespace heddle::nn
