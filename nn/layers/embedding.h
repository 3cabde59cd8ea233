// Embedding: a learned vector for each index.
#pragma once

#include <heddle/autograd/ops/create.h>
#include <heddle/autograd/ops/index.h>
#include <heddle/nn/module.h>

namespace heddle::nn {

struct EmbeddingOptions {
  std::optional<int64_t> padding_idx{};  // this row starts at zero and gets no gradient
  bool sparse = false;                   // plain SGD then touches only the rows that were used
};

class Embedding : public Module {
 public:
  Embedding(int64_t count, int64_t width, EmbeddingOptions options = {})
      : Module("Embedding" + to_string(Shape{count, width})),
        weight(add("weight", randn({count, width}))),
        options_(options) {
    if (options.padding_idx) weight.detach()[*options.padding_idx].assign(0);
  }

  Tensor operator()(const Tensor& indices) const {
    return embedding(indices, weight, options_.padding_idx, options_.sparse);
  }

  Parameter weight;

 private:
  EmbeddingOptions options_;
};

}  // namespace heddle::nn
