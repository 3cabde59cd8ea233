// What is done to all of a cache's layers at once.
#include <heddle/nn/attention/context.h>

namespace heddle::nn {

Cache::Cache(const Cache& other) : length_(other.length_), layers_(other.layers_) {
  for (auto& [layer, memory] : layers_) memory.each([](Tensor& kept) { kept = kept.clone(); });
}

Cache& Cache::operator=(Cache other) {
  length_ = other.length_;
  layers_ = std::move(other.layers_);
  return *this;
}

int64_t Cache::bytes() const {
  int64_t total = 0;
  for (auto [layer, memory] : layers_)
    memory.each([&](Tensor& kept) { total += kept.numel() * size_of(kept.dtype()); });
  return total;
}

void Cache::reorder(const Tensor& indices) {
  for (auto& [layer, memory] : layers_) memory.each([&](Tensor& kept) { kept = kept[indices]; });
}

}  // namespace heddle::nn
