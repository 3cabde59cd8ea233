// Learned tokens that stand before a sequence through all of a stack's layers, for variants that ask for them.
#pragma once

#include <heddle/nn/attention/context.h>

#include <functional>

namespace heddle::nn {

struct AddedTokens : Module {
  AddedTokens(int64_t count, int64_t width);

  // Runs `layers` with the tokens in place, and returns the result without them.
  Tensor operator()(const Tensor& x, Context context,
                    const std::function<Tensor(const Tensor&, const Context&)>& layers) const;

  Parameter weight;
};

}  // namespace heddle::nn
