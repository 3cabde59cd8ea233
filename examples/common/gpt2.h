// Reads a GPT-2 folder from Hugging Face, for the model in gpt.cpp.
#pragma once

#include <heddle/nn/module.h>

namespace example {

struct GptShape {
  std::int64_t vocabulary, layers, heads, width, length;
  double dropout;
};

// From config.json. A variant that the model cannot compute is an error.
GptShape read_gpt2_shape(const std::string& folder);
// From model.safetensors, with the model's names and layouts.
heddle::StateDict read_gpt2_weights(const std::string& folder);

}  // namespace example
