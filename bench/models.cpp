// One function for each kind of workload.
#include "models.h"

#include <nlohmann/json.hpp>

namespace bench {
namespace {

using namespace heddle;
using nlohmann::json;

// PyTorch's side keeps its layers under the name "net".
nn::Module named(const nn::Sequential& net) {
  nn::Module module;
  module.add("net", net);
  return module;
}

Model ngram(const json& w) {
  const auto number = [&](const char* key) { return w.at(key).get<int64_t>(); };
  const int64_t words = number("vocab");
  const nn::Sequential net{nn::Embedding(words, number("embed")), nn::Flatten(),
                           nn::Linear(number("context") * number("embed"), number("hidden")), nn::ReLU(),
                           nn::Linear(number("hidden"), words)};
  return {named(net),
          [net](const Batch& batch) { return nll_loss(log_softmax(net(batch[0]), -1), batch[1]); },
          {randint(0, words, {number("batch"), number("context")}), randint(0, words, number("batch"))}};
}

Model cnn(const json& w) {
  const auto number = [&](const char* key) { return w.at(key).get<int64_t>(); };
  nn::Sequential net;
  int64_t channels = 3;
  int64_t side = number("image");
  for (const int64_t next : w.at("channels")) {
    net.append(nn::Conv2d(channels, next, number("kernel"), {.padding = number("kernel") / 2}));
    net.append(nn::MaxPool2d(2));
    channels = next;
    side /= 2;
  }
  net.append(nn::Flatten());
  net.append(nn::Linear(channels * side * side, number("hidden")));
  net.append(nn::Linear(number("hidden"), number("classes")));
  const Tensor images = rand({number("batch"), number("image"), number("image"), 3}).permute({0, 3, 1, 2});
  return {named(net),
          [net](const Batch& batch) { return cross_entropy(net(batch[0]), batch[1]); },
          {images, randint(0, number("classes"), number("batch"))}};
}

const std::map<std::string, Model (*)(const json&)> kKinds{{"ngram", ngram}, {"cnn", cnn}};

}  // namespace

bool has_model(const json& workload) { return kKinds.contains(workload.at("kind")); }

Model make_model(const json& workload) {
  if (!has_model(workload)) throw Error("Heddle has no model of kind " + workload.at("kind").dump() + " yet");
  return kKinds.at(workload.at("kind"))(workload);
}

}  // namespace bench
