// The names that the manual's snippets use without defining them. A snippet may hide one with its own.
#pragma once

#include <heddle/heddle.h>

#include <fstream>
#include <iostream>

namespace prelude {

using namespace heddle;

struct Model : nn::Module {
  Tensor operator()(const Tensor& x, const nn::Context& context = {}) const;
};

extern Model model;
extern optim::AdamW optimizer;
extern data::DataLoader loader;
extern nn::Embedding embed;
extern nn::LearnedPositions positions;
extern nn::TransformerDecoder decoder;
extern nn::Linear head;
extern Tensor a, b, x, y, q, k, v, ids, inputs, targets, lengths, memory, slopes;
extern Device device;
extern int64_t batch, bos, eos;
extern std::string folder;

}  // namespace prelude
