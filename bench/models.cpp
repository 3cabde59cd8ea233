// One function for each kind of workload. Weights have the names that PyTorch's side gives them.
#include "models.h"

namespace bench {
namespace {

using namespace heddle;

nn::Module named_net(const nn::Sequential& net) {
  nn::Module module;
  module.add("net", net);
  return module;
}

Batch labelled_images(const Workload& w) {
  return {rand({w["batch"], w["image"], w["image"], 3}).permute({0, 3, 1, 2}), randint(0, w["classes"], w["batch"])};
}

Tensor tokens(const Workload& w) { return randint(0, w["vocab"], {w["batch"], w["length"]}); }

Model ngram(const Workload& w) {
  const nn::Sequential net{nn::Embedding(w["vocab"], w["embed"]), nn::Flatten(),
                           nn::Linear(w["context"] * w["embed"], w["hidden"]), nn::ReLU(),
                           nn::Linear(w["hidden"], w["vocab"])};
  return {named_net(net),
          [net](const Batch& batch) { return nll_loss(log_softmax(net(batch[0]), -1), batch[1]); },
          {randint(0, w["vocab"], {w["batch"], w["context"]}), randint(0, w["vocab"], w["batch"])}};
}

Model cnn(const Workload& w) {
  nn::Sequential net;
  int64_t channels = 3;
  int64_t side = w["image"];
  for (const int64_t next : w.list("channels")) {
    net.append(nn::Conv2d(channels, next, w["kernel"], {.padding = w["kernel"] / 2}));
    net.append(nn::MaxPool2d(2));
    channels = next;
    side /= 2;
  }
  net.append(nn::Flatten());
  net.append(nn::Linear(channels * side * side, w["hidden"]));
  net.append(nn::Linear(w["hidden"], w["classes"]));
  return {named_net(net), [net](const Batch& batch) { return cross_entropy(net(batch[0]), batch[1]); },
          labelled_images(w)};
}

// Pre-norm, with dropout on the attention weights and on both residual branches.
struct Block : nn::Module {
  Block(const Workload& w, const attention::Pattern& pattern)
      : width(w["width"]), heads(w["heads"]), options{.pattern = pattern, .dropout = w.real("dropout", 0)} {}

  Tensor operator()(const Tensor& x) const {
    const std::vector<Tensor> parts = unbind(qkv(norm1(x)).unflatten(-1, {3, heads, -1}), 2);
    const Tensor mixed = scaled_dot_product_attention(parts[0].transpose(1, 2), parts[1].transpose(1, 2),
                                                      parts[2].transpose(1, 2), options);
    const Tensor y = x + dropout(out(mixed.transpose(1, 2).flatten(2)), options.dropout);
    return y + dropout(mlp(y), options.dropout);
  }

  int64_t width, heads;
  attention::Options options;
  nn::LayerNorm norm1 = add("norm1", nn::LayerNorm(width));
  nn::Linear qkv = add("qkv", nn::Linear(width, 3 * width));
  nn::Linear out = add("out", nn::Linear(width, width));
  nn::Sequential mlp = add("mlp", nn::Sequential{nn::LayerNorm(width), nn::Linear(width, 4 * width),
                                                 nn::GELU(Gelu::tanh), nn::Linear(4 * width, width)});
};

nn::Sequential blocks(const Workload& w, const attention::Pattern& pattern) {
  nn::Sequential body;
  for (int64_t i = 0; i < w["layers"]; ++i) body.append(Block(w, pattern));
  body.append(nn::LayerNorm(w["width"]));
  return body;
}

Model gpt(const Workload& w) {
  nn::Module m;
  const Tensor table = m.add("tokens", 0.02 * randn({w["vocab"], w["width"]}));
  const Tensor positions = m.add("positions", 0.02 * randn({w["length"], w["width"]}));
  const nn::Sequential body = m.add("body", blocks(w, attention::causal()));
  const auto loss = [=](const Batch& batch) {
    return cross_entropy(linear(body(embedding(batch[0], table) + positions), table).flatten(0, 1), batch[1].flatten());
  };
  return {m, loss, {tokens(w), tokens(w)}};
}

Model vit(const Workload& w) {
  nn::Module m;
  const int64_t side = w["image"] / w["patch"];
  const nn::Conv2d patches = m.add("patches", nn::Conv2d(3, w["width"], w["patch"], {.stride = w["patch"]}));
  const Tensor first = m.add("cls", 0.02 * randn({1, 1, w["width"]}));
  const Tensor positions = m.add("positions", 0.02 * randn({side * side + 1, w["width"]}));
  const nn::Sequential body = m.add("body", blocks(w, {}));
  const nn::Linear head = m.add("head", nn::Linear(w["width"], w["classes"]));
  const auto loss = [=](const Batch& batch) {
    const Tensor sequence = cat({first.expand({batch[0].size(0), -1, -1}), patches(batch[0]).flatten(2).mT()}, 1);
    return cross_entropy(head(body(sequence + positions).select(1, 0)), batch[1]);
  };
  return {m, loss, labelled_images(w)};
}

Model seq2seq(const Workload& w) {
  nn::Module m;
  const nn::Embedding source = m.add("source", nn::Embedding(w["vocab"], w["width"]));
  const nn::Embedding target = m.add("target", nn::Embedding(w["vocab"], w["width"]));
  const nn::Transformer body =
      m.add("body", nn::Transformer(w["width"], w["heads"], w["layers"], w["layers"],
                                    {.layer = {.hidden = w["hidden"], .dropout = w.real("dropout", 0)}}));
  const nn::Linear head = m.add("head", nn::Linear(w["width"], w["vocab"]));
  const Tensor positions = m.add_buffer("positions", randn({w["length"], w["width"]}));
  const auto loss = [=](const Batch& batch) {
    const Tensor logits = head(body(source(batch[0]) + positions, target(batch[1]) + positions));
    return cross_entropy(logits.flatten(0, 1), batch[2].flatten(), {.label_smoothing = 0.1});
  };
  return {m, loss, {tokens(w), tokens(w), tokens(w)}};
}

}  // namespace

std::function<Model()> model_maker(const Workload& w) {
  const std::map<std::string, Model (*)(const Workload&)> kinds{
      {"ngram", ngram}, {"cnn", cnn}, {"gpt", gpt}, {"vit", vit}, {"seq2seq", seq2seq}};
  const auto found = kinds.find(w.text("kind"));
  if (found == kinds.end()) return nullptr;
  return [w, make = found->second] { return make(w); };
}

std::optional<attention::Variant> attention_of(const Workload& w, const Tensor& blocks) {
  const std::string name = w.text("pattern");
  if (name == "causal") return attention::Variant();
  if (name == "local") return attention::local(w["radius"]);
  if (name == "stride") return attention::stride(w["stride"]);
  if (name == "linear") return attention::linear_attention();
  if (name == "longformer")
    return attention::longformer({w["radius"], 1, arange(w["globals"]).to_vector<int64_t>(), true});
  if (name == "bigbird" && blocks.defined()) return attention::block_table(blocks, w["block"]);
  if (name == "bigbird") return attention::bigbird({w["block"], w["random_blocks"]});
  // The window as a user might spell it out.
  if (name != "rule") return std::nullopt;
  return attention::rule([radius = w["radius"]](Expr, Expr i, Expr j) { return i - j <= radius && j - i <= radius; });
}

}  // namespace bench
