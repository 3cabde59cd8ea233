// Heddle's side of wide.py. A line that describes a row prepares its step. A line that holds a number runs the step so
// many times, and is answered with the seconds that this took.
#include <chrono>
#include <iostream>

#include "ops.h"

using namespace bench;

namespace {

Tensor draw(const json& about) {
  const DType dtype = about["dtype"];
  const double low = about["low"];
  const double high = about["high"];
  const Tensor stored = (rand(argument<Shape>(about["stored"]), {.device = device}) * (high - low) + low).to(dtype);
  const Tensor view = stored.permute(argument<Shape>(about["order"])).detach();
  return about["tracked"] ? view.requires_grad_() : view;
}

// The layer's weights get gradients too.
template <class Layer, class... Inputs>
Call called(const Layer& layer, const Inputs&... inputs) {
  layer.to(device);
  for (X weight : layer.parameters()) tensors.push_back(weight);
  return [=] { return listed(layer(inputs...)); };
}

template <class Optimizer>
Call stepping(const Tensors& gradients, const auto& options, bool clip) {
  Tensors weights;
  for (X gradient : gradients) weights.push_back(gradient.clone().requires_grad_());
  return [=, optimizer = std::make_shared<Optimizer>(weights, options)] {
    for (size_t i = 0; i < weights.size(); ++i) weights[i].set_grad(gradients[i]);
    if (clip) optim::clip_grad_norm(weights, 1);
    optimizer->step();
    return Tensors();
  };
}

// A token at a time, each read before the next is fed.
Call decoding(X prompt, Int heads, Int layers) {
  const Int width = prompt.size(2);
  const nn::TransformerEncoder model(width, heads, layers, {.layer = {.hidden = 4 * width, .dropout = 0}});
  model.to(device);
  return [=] {
    nn::Cache cache;
    for (Int t = 0; t < prompt.size(1); ++t, cache.advance(1))
      model(prompt.narrow(1, t, 1), {.causal = true, .cache = &cache}).sum().item<float>();
    return Tensors();
  };
}

Call loading(X images, X labels, Int batch) {
  const data::DataLoader loader({images, labels}, {.batch_size = batch, .shuffle = true, .mean = {0.5}, .std = {0.25}});
  return [=] {
    for (auto [x, y] : loader) x[0].sum().item<float>();
    return Tensors();
  };
}

Call on_disk(const Tensors& weights, const std::string& path, bool saves) {
  nn::Module model;
  for (size_t i = 0; i < weights.size(); ++i) model.add(std::to_string(i), weights[i]);
  save(path, model);
  return [=] {
    saves ? save(path, model) : load(path, model);
    return Tensors();
  };
}

// What ops.cpp makes anew for each call, these make once.
// clang-format off
void add_steps() {
  add("Normal", +[](Shape shape) { return randn(shape, {.device = device}); });
  add("Uniform", +[](Shape shape) { return rand(shape, {.device = device}); });
  add("Multinomial", +[](X weights) { return multinomial(weights, 1); });
  add("Mlp", +[](X x, Int width) {
    return called(nn::Sequential(nn::Linear(width, 4 * width), nn::GELU(), nn::Linear(4 * width, width)), x);
  });
  add("ConvBlock", +[](X x, Int width) {
    return called(nn::Sequential(nn::Conv2d(width, width, 3, {.padding = 1}), nn::BatchNorm(width), nn::ReLU()), x);
  });
  add("Encoder", +[](X x, Int heads) { return called(nn::TransformerEncoderLayer(x.size(2), heads, {4 * x.size(2)}), x); });
  add("Decoder", +[](X x, X memory, Int heads) {
    return called(nn::TransformerDecoderLayer(x.size(2), heads, {4 * x.size(2)}), x, memory);
  });
  add("Attention", +[](X x, Int heads, const std::string& name, bool causal) {
    return called(nn::MultiheadAttention(x.size(2), heads, {attention::by_name(name, x.size(1))}), x, nn::Context{causal});
  });
  add("SgdStep", +[](const Tensors& all, double momentum) {
    return stepping<optim::SGD>(all, optim::SGDOptions{.lr = 1e-3, .momentum = momentum}, false);
  });
  add("AdamStep", +[](const Tensors& all) { return stepping<optim::Adam>(all, optim::AdamOptions{}, false); });
  add("AdamWStep", +[](const Tensors& all, bool clip) { return stepping<optim::AdamW>(all, optim::AdamWOptions{}, clip); });
  add("Decode", decoding);
  add("Load", loading);
  add("Checkpoint", on_disk);
}
// clang-format on

std::function<void()> prepare(const json& row) {
  tensors.clear();
  for (const json& about : row["tensors"]) tensors.push_back(draw(about));
  const Call call = ops.at(row["op"])(row["args"]);
  if (!row["backward"]) {
    return [call] {
      const NoGrad no_grad;
      const Tensors held = call();
      flush();
    };
  }
  Tensors tracked;
  std::copy_if(tensors.begin(), tensors.end(), std::back_inserter(tracked), std::mem_fn(&Tensor::requires_grad));
  // It lies in memory as the result does.
  const Tensor upstream = sin(call()[0]).detach();
  return [=] {
    const Tensors held = call();
    const Tensors gradients = grad(held[0], tracked, {.upstream = upstream, .allow_unused = true});
    flush();
  };
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw Error("usage: heddle-wide DEVICE <ROWS, as bench/wide.py does");
  device = Device::parse(argv[1]);
  add_ops();
  add_steps();
  std::function<void()> step;
  for (std::string line; std::getline(std::cin, line);) {
    const json given = json::parse(line);
    if (given.is_object()) step = prepare(given);
    synchronize();
    const auto start = std::chrono::steady_clock::now();
    for (Int left = given.is_object() ? 0 : given.get<Int>(); left > 0; --left) step();
    synchronize();
    std::cout << std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() << std::endl;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
