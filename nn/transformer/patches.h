// PatchEmbedding (Dosovitskiy et al., 2021): an image becomes a sequence, with one token for each square of pixels.
#pragma once

#include <heddle/nn/layers/conv.h>

namespace heddle::nn {

class PatchEmbedding : public Module {
 public:
  PatchEmbedding(int64_t channels, int64_t width, int64_t patch)
      : Module("PatchEmbedding"), proj(add("proj", Conv2d(channels, width, patch, {.stride = patch}))), patch_(patch) {}

  // From (batch, channels, height, width) to (batch, patches, width), with the patches in reading order.
  Tensor operator()(const Tensor& images) const {
    if (images.dim() != 4 || images.size(2) % patch_ != 0 || images.size(3) % patch_ != 0) {
      throw Error("PatchEmbedding: the input " + to_string(images.shape()) +
                  " is not (batch, channels, height, width) with sides that divide by " + std::to_string(patch_));
    }
    return proj(images).flatten(2).mT();
  }

  Conv2d proj;

 private:
  int64_t patch_;
};

}  // namespace heddle::nn
