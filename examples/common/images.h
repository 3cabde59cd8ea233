// What the image classifiers share: finding their data, and testing them.
#pragma once

#include <heddle/nn/data/loader.h>

#include "run.h"

namespace example {

struct Images {
  heddle::data::Samples train, test;
  std::vector<double> mean, std;  // of the training set's channels
};

inline constexpr const char* kImagesHelp =
    "A folder of CIFAR-10's binary files or Fashion-MNIST's (./run fetches CIFAR-10 by default)";

// Whichever of the two sets --data holds.
Images read_images(const Flags& flags);

// test_loss and test_accuracy.
Metrics test_classifier(const std::function<heddle::Tensor(const heddle::Tensor&)>& model,
                        const heddle::data::DataLoader& loader);

}  // namespace example
