// Argument checks for the library's own sources. Messages are formatted only when they are thrown.
#pragma once

#include <fmt/core.h>
#include <heddle/tensor/error.h>

#include <string>
#include <type_traits>

namespace heddle {

// Shapes, dtypes and devices appear in a message through their to_string.
template <class T>
auto printable(const T& value) {
  if constexpr (std::is_array_v<T>) {
    return std::string(value);
  } else if constexpr (!std::is_arithmetic_v<T> && requires { to_string(value); }) {
    return to_string(value);
  } else {
    return value;
  }
}

template <class... Args>
std::string message(const char* pattern, const Args&... args) {
  return fmt::format(fmt::runtime(pattern), printable(args)...);
}

template <class Exception = Error, class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const char* pattern, const Args&... args) {
  throw Exception(message(pattern, args...));
}

template <class... Args>
void require(bool condition, const char* pattern, const Args&... args) {
  if (!condition) fail(pattern, args...);
}

}  // namespace heddle
