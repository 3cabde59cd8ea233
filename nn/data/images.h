// Readers of labelled images. They give u8 images of shape (N, C, H, W), channels-last in memory, and i64 labels.
#pragma once

#include <heddle/nn/data/loader.h>

#include <string>

namespace heddle::data {

enum class Split : std::uint8_t { train, test };

// From data_batch_1.bin to data_batch_5.bin, or from test_batch.bin. A file may hold any number of records.
Samples read_cifar10(const std::string& folder, Split split);

// From the four IDX files of MNIST or Fashion-MNIST, under their usual names, with or without ".gz".
Samples read_mnist(const std::string& folder, Split split);

// One IDX file, plain or gzipped. Its signed bytes and shorts become i32.
Tensor read_idx(const std::string& path);

}  // namespace heddle::data
