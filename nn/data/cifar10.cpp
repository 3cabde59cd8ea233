// CIFAR-10's binary form: each record is a label byte, then the red, green and blue planes of a 32×32 image.
#include <heddle/autograd/ops/create.h>
#include <heddle/nn/data/files.h>
#include <heddle/nn/data/images.h>
#include <heddle/tensor/check.h>

namespace heddle::data {
namespace {

constexpr int64_t kSide = 32;
constexpr int64_t kPlane = kSide * kSide;
constexpr int64_t kRecord = 1 + 3 * kPlane;

}  // namespace

Samples read_cifar10(const std::string& folder, Split split) {
  std::vector<std::uint8_t> pixels;
  std::vector<int64_t> labels;
  for (int part = 1; part <= (split == Split::train ? 5 : 1); ++part) {
    const std::string path = folder + (split == Split::train ? message("/data_batch_{}.bin", part) : "/test_batch.bin");
    InputFile file("read_cifar10", path);
    require(file.size() > 0 && file.size() % kRecord == 0,
            "read_cifar10: {} is cut short or not CIFAR-10: its {} bytes are not whole records of {}", path,
            file.size(), kRecord);
    const int64_t count = file.size() / kRecord;
    pixels.resize(pixels.size() + count * 3 * kPlane);
    for (int64_t i = 0; i < count; ++i) {
      const std::string record = file.read(kRecord);
      const int label = static_cast<std::uint8_t>(record[0]);
      require(label < 10, "read_cifar10: record {} of {} has the label {}, which is not in [0, 10)", i, path, label);
      std::uint8_t* image = &pixels[labels.size() * 3 * kPlane];
      for (int64_t p = 0; p < kPlane; ++p) {
        for (int64_t c = 0; c < 3; ++c) image[3 * p + c] = record[1 + c * kPlane + p];
      }
      labels.push_back(label);
    }
  }
  return {tensor(pixels, {std::ssize(labels), kSide, kSide, 3}).permute({0, 3, 1, 2}), tensor(labels)};
}

}  // namespace heddle::data
