// ModuleList: layers of one class, named "0", "1", ... as in PyTorch, for a model to call as it sees fit.
#pragma once

#include <heddle/nn/module.h>

namespace heddle::nn {

template <std::derived_from<Module> Layer>
class ModuleList : public Module {
 public:
  // Each is `Layer(arguments...)`, with weights of its own.
  template <class... Arguments>
  explicit ModuleList(int64_t count, const Arguments&... arguments) : Module("ModuleList") {
    if (count < 0) throw Error("ModuleList: there cannot be " + std::to_string(count) + " layers");
    for (int64_t i = 0; i < count; ++i) layers_.push_back(add(std::to_string(i), Layer(arguments...)));
  }

  int64_t size() const { return std::ssize(layers_); }
  const Layer& operator[](int64_t index) const {
    if (index < 0 || index >= size()) throw Error("ModuleList: there is no layer at place " + std::to_string(index));
    return layers_[index];
  }
  auto begin() const { return layers_.begin(); }
  auto end() const { return layers_.end(); }

 private:
  std::vector<Layer> layers_;
};

}  // namespace heddle::nn
