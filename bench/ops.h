// Calling an op by its name, with arguments from JSON. parity.py checks the calls against PyTorch, and wide.py times
// them.
#pragma once

#include <heddle/heddle.h>

#include <nlohmann/json.hpp>

namespace bench {

using namespace heddle;
using nlohmann::json;

using X = const Tensor&;
using Operand = TensorOrScalar;
using Int = int64_t;
using Tensors = std::vector<Tensor>;
using Call = std::function<Tensors()>;

inline Device device;
inline Tensors tensors;  // of the case under way, which its arguments name by number

// A layer's state, and its mode.
struct Weights {
  json numbers;
  bool training;
};

template <class T>
T argument(const json& value) {
  if constexpr (std::same_as<T, Tensor>) {
    return value.is_null() ? Tensor() : tensors.at(value.at("tensor"));
  } else if constexpr (std::same_as<T, Tensors>) {
    Tensors list;
    for (const json& item : value) list.push_back(argument<Tensor>(item));
    return list;
  } else if constexpr (std::same_as<T, Operand>) {
    return value.is_object() ? Operand(tensors.at(value.at("tensor"))) : Operand(argument<Scalar>(value));
  } else if constexpr (std::same_as<T, Scalar>) {
    if (value.is_boolean()) return value.get<bool>();
    if (value.is_number_integer()) return value.get<Int>();
    return argument<double>(value);
  } else if constexpr (std::same_as<T, double>) {
    return value.is_string() ? std::stod(value.get<std::string>()) : value.get<double>();
  } else if constexpr (std::same_as<T, Shape>) {
    Shape shape;
    for (const Int size : value) shape.push_back(size);
    return shape;
  } else if constexpr (std::same_as<T, Size2>) {
    return value.is_array() ? Size2(value[0], value[1]) : Size2(value.get<Int>());
  } else if constexpr (std::same_as<T, Weights>) {
    return {value.at("state"), value.at("training")};
  } else if constexpr (requires(T t) { t.has_value(); }) {
    return value.is_null() ? T() : T(argument<typename T::value_type>(value));
  } else {
    return value.get<T>();  // an enum comes as its number
  }
}

inline Tensors listed(X result) { return {result}; }
inline Tensors listed(const ValuesIndices& result) { return {result.values, result.indices}; }
inline Tensors listed(Tensors results) { return results; }

// Each reads its arguments and returns the call, ready to be made.
inline std::map<std::string, std::function<Call(const json&)>> ops;

// A function that returns a Call prepares something itself, such as a layer.
template <class Result, class... Args>
void add(const std::string& name, Result (*function)(Args...)) {
  ops[name] = [function](const json& values) -> Call {
    const auto args = [&]<size_t... I>(std::index_sequence<I...>) {
      return std::tuple(argument<std::decay_t<Args>>(values.at(I))...);
    }
    (std::index_sequence_for<Args...>());
    if constexpr (std::same_as<Result, Call>)
      return std::apply(function, args);
    else
      return [=] { return listed(std::apply(function, args)); };
  };
}

// Adds every op, layer, loss and optimizer that PyTorch has too.
void add_ops();

}  // namespace bench
