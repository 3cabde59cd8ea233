// Ops that make a tensor: from host data, from a rule, or at random.
#pragma once

#include <heddle/tensor/tensor.h>

#include <initializer_list>
#include <vector>

namespace heddle {

// A copy of host data, in the data's own dtype. With no shape it has one dimension.
template <class T>
Tensor tensor(std::span<const T> values, const Shape& shape, Device device = {}) {
  if (std::ssize(values) != shape.checked_numel("tensor")) {
    throw Error("tensor: " + std::to_string(values.size()) + " values cannot fill shape " + to_string(shape));
  }
  return Tensor::from_host(values.data(), shape, {dtype_of<T>(), device});
}
template <class T>
Tensor tensor(const std::vector<T>& values, const Shape& shape, Device device = {}) {
  if constexpr (std::same_as<T, bool>) {
    return tensor(std::vector<std::uint8_t>(values.begin(), values.end()), shape, device).to(DType::boolean);
  } else {
    return tensor(std::span(values), shape, device);
  }
}
template <class T>
Tensor tensor(const std::vector<T>& values, Device device = {}) {
  return tensor(values, Shape{std::ssize(values)}, device);
}

// From literals, which become bool, i64 or f32: tensor(2.5), tensor({1, 2, 3}), tensor({{1.0, 2.0}, {3.0, 4.0}}).
template <Number T>
using Literal = std::conditional_t<std::same_as<T, bool>, bool, std::conditional_t<std::integral<T>, int64_t, float>>;

template <Number T>
Tensor tensor(T value, Device device = {}) {
  return tensor(std::vector<Literal<T>>(1, static_cast<Literal<T>>(value)), Shape{}, device);
}
template <Number T>
Tensor tensor(std::initializer_list<T> values, Device device = {}) {
  return tensor(std::vector<Literal<T>>(values.begin(), values.end()), device);
}
template <Number T>
Tensor tensor(std::initializer_list<std::initializer_list<T>> rows, Device device = {}) {
  std::vector<Literal<T>> values;
  for (const auto& row : rows) {
    if (row.size() != rows.begin()->size()) throw Error("tensor: the rows have different lengths");
    values.insert(values.end(), row.begin(), row.end());
  }
  return tensor(values, {std::ssize(rows), std::ssize(*rows.begin())}, device);
}

Tensor full(const Shape& shape, Scalar value, TensorOptions options = {});
inline Tensor zeros(const Shape& shape, TensorOptions options = {}) { return full(shape, 0, options); }
inline Tensor ones(const Shape& shape, TensorOptions options = {}) { return full(shape, 1, options); }
// With the shape, dtype, device and memory order of x.
Tensor full_like(const Tensor& x, Scalar value);
inline Tensor zeros_like(const Tensor& x) { return full_like(x, 0); }
inline Tensor ones_like(const Tensor& x) { return full_like(x, 1); }

// i64 if all the bounds are integers, and otherwise f32.
Tensor arange(Scalar end, Device device = {});
Tensor arange(Scalar start, Scalar end, Scalar step = 1, Device device = {});
Tensor linspace(double start, double end, int64_t steps, TensorOptions options = {});
Tensor eye(int64_t n, TensorOptions options = {});

// Uniform in [0, 1), with 24 random bits.
Tensor rand(const Shape& shape, TensorOptions options = {});
Tensor randn(const Shape& shape, TensorOptions options = {});
inline Tensor rand_like(const Tensor& x) { return rand(x.shape(), x.options()); }
inline Tensor randn_like(const Tensor& x) { return randn(x.shape(), x.options()); }
// i64 in [low, high).
Tensor randint(int64_t low, int64_t high, const Shape& shape, Device device = {});
Tensor randperm(int64_t n, Device device = {});
// Draws `count` indices along the last dimension, in proportion to weights that are not negative.
Tensor multinomial(const Tensor& weights, int64_t count, bool replacement = false);

}  // namespace heddle
