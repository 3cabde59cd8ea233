// Putting tensors together, and taking them apart.
#pragma once

#include <heddle/tensor/tensor.h>

#include <vector>

namespace heddle {

Tensor cat(TensorList tensors, int64_t dim = 0);
Tensor stack(TensorList tensors, int64_t dim = 0);

// The parts are views. They have the given sizes, or the one given size and a shorter last part.
std::vector<Tensor> split(const Tensor& x, int64_t size, int64_t dim = 0);
std::vector<Tensor> split(const Tensor& x, const std::vector<int64_t>& sizes, int64_t dim = 0);
inline std::vector<Tensor> split(const Tensor& x, std::initializer_list<int64_t> sizes, int64_t dim = 0) {
  return split(x, std::vector(sizes), dim);
}
// At most `count` parts.
std::vector<Tensor> chunk(const Tensor& x, int64_t count, int64_t dim = 0);
std::vector<Tensor> unbind(const Tensor& x, int64_t dim = 0);

enum class PadMode : std::uint8_t { constant, reflect, replicate, circular };

struct PadOptions {
  PadMode mode = PadMode::constant;
  Scalar value = 0;
};

// `amounts` is (before, after) for the last dimension, then for the one before it, and so on. A negative one crops.
Tensor pad(const Tensor& x, const std::vector<int64_t>& amounts, PadOptions options = {});

// Tiles x this many times along each dimension.
Tensor repeat(const Tensor& x, const Shape& times);
// Each slice along dim, `times` times in a row.
Tensor repeat_interleave(const Tensor& x, int64_t times, int64_t dim);
Tensor roll(const Tensor& x, int64_t shift, int64_t dim);

}  // namespace heddle
