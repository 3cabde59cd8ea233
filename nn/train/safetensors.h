// Named tensors in the safetensors format, which PyTorch and Hugging Face read and write too.
#pragma once

#include <heddle/nn/module.h>

#include <map>
#include <string>

namespace heddle {

using Metadata = std::map<std::string, std::string>;

// Atomically: if it fails, a file that was there stays whole. Views are saved row-major.
void save_safetensors(const std::string& path, const StateDict& tensors, const Metadata& metadata = {});

struct Safetensors {
  StateDict tensors;  // on the CPU, with the dtypes that Heddle lacks widened to i32, i64 or f32
  Metadata metadata;
};

// The whole header is checked against the file's size before any tensor is allocated.
Safetensors load_safetensors(const std::string& path);

}  // namespace heddle
