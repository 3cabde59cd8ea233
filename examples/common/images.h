// What the image classifiers share: finding their data, and testing them.
#pragma once

#include <heddle/nn/data/loader.h>

#include "run.h"

namespace example {

struct Images {
  heddle::data::Samples train, test;
  std::vector<double> mean, std;     // of the training set's channels
  std::vector<std::string> classes;  // by label
};

inline constexpr const char* kImagesHelp =
    "A folder with a subfolder of PNG or JPEG images for each class, or with CIFAR-10's binary files or "
    "Fashion-MNIST's (./run fetches CIFAR-10 by default)";
inline constexpr const char* kImageSizeHelp = "The side that PNG and JPEG images are scaled to, a multiple of 8";
inline constexpr std::int64_t kImageSize = 32;

// Whichever of the three kinds --data holds.
Images read_images(const Flags& flags, std::int64_t size);

// As classes.txt, so that a label can be named later.
void save_classes(const Images& images, const Run& run);

// test_loss and test_accuracy.
Metrics test_classifier(const std::function<heddle::Tensor(const heddle::Tensor&)>& model,
                        const heddle::data::DataLoader& loader);

}  // namespace example
