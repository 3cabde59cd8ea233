// The mistakes of a newcomer from PyTorch. Each gives one short line with the op, what was wrong, and any remedy.
// Those in flags are in examples/mistakes.sh.
#include "support/everywhere.h"
#include "support/scratch.h"

namespace heddle::test {
namespace {

void explains(const std::function<void()>& mistake, const std::vector<std::string>& parts) {
  std::string text;
  try {
    mistake();
    synchronize();
  } catch (const Error& error) {
    text = error.what();
  }
  INFO(text);
  CHECK(text.starts_with(parts[0]));
  for (const std::string& part : parts) CHECK_THAT(text, says(part));
  CHECK(text.find('\n') == std::string::npos);
  CHECK(text.size() <= 240);  // three lines of a narrow terminal
}

TEST_CASE("a newcomer's mistakes with data are explained", "[mistakes]") {
  const Tensor images = ones({8, 1, 28, 28});
  const nn::Linear linear(784, 10);
  const nn::Conv2d conv(1, 4, 3);
  explains([&] { linear(images); }, {"linear", "(8, 1, 28, 28)", "784", "flatten(1)"});
  explains([&] { linear(images.flatten(1).to(DType::u8)); }, {"linear", "u8", "f32", "to()"});
  explains([&] { linear(tensor(std::vector<double>(784))); }, {"linear", "f64", "f32", "to()"});
  explains([&] { linear(ones(784, {.device = Device::reference()})); }, {"linear", "cpu", "reference", "to()"});
  explains([&] { conv(images.permute({0, 2, 3, 1})); }, {"conv2d", "(8, 28, 28, 1)", "permute({0, 3, 1, 2})"});
  explains([&] { conv(images.squeeze(1)); }, {"conv2d", "(8, 28, 28)", "unsqueeze(1)"});
  explains([&] { conv(conv(images)); }, {"conv2d", "4 channels", "expects 1", "in_channels"});
  explains([&] { conv(ones({8, 1, 2, 2})); }, {"conv2d", "window of 3", "height of 2", "padding"});
  explains([&] { nn::Conv1d(3, 4, 1)(ones({8, 20, 3})); }, {"conv1d", "(8, 20, 3)", "mT()"});
  explains([&] { nn::BatchNorm(4)(ones({1, 4})); }, {"batch_norm", "(1, 4)", "eval()", "drop_last"});
  explains([&] { nn::Embedding(5, 3)(ones(2)); }, {"embedding", "f32", "to(DType::i64)"});
  explains([&] { nn::Embedding(5, 3)(tensor({5})).to_vector<float>(); }, {"embedding", "index 5", "[0, 5)"});
  explains([&] { nn::MultiheadAttention(10, 4); }, {"MultiheadAttention", "10", "4 heads"});
  explains([&] { nn::MultiheadAttention(8, 2)(ones({5, 8})); }, {"MultiheadAttention", "(5, 8)", "(batch, length, 8)"});
  explains([&] { images.view({-1, 400}); }, {"reshape", "(8, 1, 28, 28)", "6272", "(-1, 400)"});
  explains([&] { images[images > 0]; }, {"[]", "mask", "where"});
  explains([&] { (images == 1).mean(); }, {"mean", "bool", "to(DType::f32)"});
  explains([&] { images.item<float>(); }, {"item", "(8, 1, 28, 28)", "to_vector"});
  explains([&] { chunk(images, 2, 4); }, {"chunk", "dimension 4", "4 dimensions"});
  explains([&] { masked_fill(arange(3), arange(3) > 0, -kInf); }, {"masked_fill", "i64", "-inf", "to(DType::f32)"});
}

TEST_CASE("a newcomer's mistakes with losses are explained", "[mistakes]") {
  const Tensor scores = ones({2, 10});
  const Tensor labels = tensor({3, 9});
  explains([&] { cross_entropy(scores, labels.to(DType::f32)); }, {"cross_entropy", "f32", "to(DType::i64)"});
  explains([&] { cross_entropy(scores, labels.unsqueeze(1)); }, {"cross_entropy", "(2, 10)", "(2, 1)", "squeeze"});
  explains([&] { cross_entropy(scores, one_hot(labels, 10)); }, {"cross_entropy", "(2, 10)", "argmax"});
  explains([&] { cross_entropy(scores, labels + 1).item<float>(); }, {"cross_entropy", "10", "[0, 10)"});
  explains([&] { cross_entropy(labels, scores); }, {"cross_entropy", "(2)", "(2, 10)", "scores come first"});
  explains(
      [&] {
        cross_entropy(ones({2, 7, 10}), zeros({2, 7}, {DType::i64}));
      },
      {"cross_entropy", "(2, 7, 10)", "(2, 7)", "flatten(0, -2)"});
  explains([&] { mse_loss(ones({2, 1}), ones(2)); }, {"mse_loss", "(2, 1)", "(2)", "reshape"});
}

TEST_CASE("a newcomer's mistakes in the training loop are explained", "[mistakes]") {
  const nn::Linear model(3, 2);
  const Tensor x = ones({4, 3});
  optim::SGD optimizer(model.parameters());
  explains([&] { optimizer.step(); }, {"step", "backward()"});
  explains([&] { model(x).backward(); }, {"backward", "(4, 2)", "reduce"});
  explains([&] { model(x).detach().sum().backward(); }, {"backward", "detach()", "NoGrad"});
  const Tensor loss = model(x).sum();
  loss.backward();
  explains([&] { loss.backward(); }, {"backward", "retain_graph"});
  Tensor weight = model.weight;
  explains([&] { weight -= 0.1 * weight.grad(); }, {"-=", "assign"});
  optimizer.step();
  explains([&] { weight.grad(); }, {"grad", "keep_grads"});
  explains([&] { optim::clip_grad_norm(model.parameters(), 1); }, {"clip_grad_norm", "before step()"});
  explains([&] { optim::Adam(nn::Module().parameters()); }, {"optimizer", "add()"});

  const Scratch scratch;
  save(scratch.path("model"), model);
  explains([&] { load(scratch.path("model"), nn::Linear(3, 5)); }, {"load", "weight", "(2, 3)", "(5, 3)"});
}

}  // namespace
}  // namespace heddle::test
