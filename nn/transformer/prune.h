// Three ways to choose `count` layers of a stack that was trained with LayerDrop. Each gives a list for keep():
//   encoder.keep(nn::evenly_spaced_layers(encoder, 3));
#pragma once

#include <heddle/nn/transformer/layer_drop.h>

namespace heddle::nn {

// From the first on. For half of the layers, that is every other one.
LayerList evenly_spaced_layers(const Prunable& stack, int64_t count);

// Those with which `validation_loss` is lowest. If there are more choices than trials, it tries the evenly spaced one
// and random others. The callback runs in eval mode with no gradients, and the stack is left as it was.
LayerList search_layers(const Prunable& stack, int64_t count, const std::function<double()>& validation_loss,
                        int64_t trials = 32);

// Those with the lowest learned rates.
LayerList least_dropped_layers(const Prunable& stack, int64_t count);

}  // namespace heddle::nn
