// A set is known by the name of its first file.
#include "images.h"

#include <heddle/autograd/ops/losses.h>
#include <heddle/autograd/ops/math.h>
#include <heddle/nn/data/images.h>

#include <filesystem>

namespace example {

using namespace heddle;

Images read_images(const Flags& flags) {
  using data::Split;
  using std::filesystem::exists;
  const std::string& folder = flags.data;
  if (folder.empty())
    throw Error("give --data FOLDER, or start with `./run " + flags.name + "`, which fetches CIFAR-10");
  if (exists(folder + "/data_batch_1.bin")) {
    return {data::read_cifar10(folder, Split::train),
            data::read_cifar10(folder, Split::test),
            {0.4914, 0.4822, 0.4465},
            {0.2470, 0.2435, 0.2616}};
  }
  if (exists(folder + "/train-images-idx3-ubyte") || exists(folder + "/train-images-idx3-ubyte.gz")) {
    return {data::read_mnist(folder, Split::train), data::read_mnist(folder, Split::test), {0.2860}, {0.3530}};
  }
  throw Error(folder + " is not a folder with CIFAR-10's data_batch_1.bin or Fashion-MNIST's train-images-idx3-ubyte");
}

Metrics test_classifier(const std::function<Tensor(const Tensor&)>& model, const data::DataLoader& loader) {
  train::Mean loss;
  train::Mean accuracy;
  for (auto [batch, labels] : loader) {
    const Tensor logits = model(batch);
    loss.add(cross_entropy(logits, labels), labels.size(0));
    accuracy.add((logits.argmax(1) == labels).to(DType::f32).mean(), labels.size(0));
  }
  return {{"test_loss", loss.value()}, {"test_accuracy", accuracy.value()}};
}

}  // namespace example
