// Sequential: layers applied in turn, named "0", "1", ... as in PyTorch.
#pragma once

#include <heddle/nn/module.h>

#include <deque>
#include <functional>

namespace heddle::nn {

template <class Layer>
concept UnaryLayer = std::derived_from<Layer, Module> && std::is_invocable_r_v<Tensor, Layer&, const Tensor&>;

class Sequential : public Module {
 public:
  Sequential() = default;
  template <UnaryLayer... Layer>
  explicit Sequential(const Layer&... layers) {
    (append(layers), ...);
  }

  template <UnaryLayer Layer>
  void append(const Layer& layer) {
    layers_->emplace_back(add(std::to_string(size()), layer));
  }
  // For a layer that has been added before, whose weights are then shared.
  template <UnaryLayer Layer>
  void append_tied(const Layer& layer) {
    layers_->emplace_back(tie(std::to_string(size()), layer));
  }

  size_t size() const { return layers_->size(); }

  // The layer at a place, which must be of this class: `net.at<nn::Linear>(2).weight`.
  template <UnaryLayer Layer>
  Layer& at(size_t index) const {
    Layer* layer = index < size() ? (*layers_)[index].template target<Layer>() : nullptr;
    if (layer == nullptr) throw Error("at: there is no layer of that class at place " + std::to_string(index));
    return *layer;
  }

  Tensor operator()(Tensor x) const {
    for (const auto& layer : *layers_) x = layer(x);
    return x;
  }

 private:
  using Layers = std::deque<std::function<Tensor(const Tensor&)>>;
  std::shared_ptr<Layers> layers_ = std::make_shared<Layers>();
};

}  // namespace heddle::nn
