// Catch2, in version 2 or 3.
#pragma once

#if HEDDLE_CATCH_MAJOR >= 3
#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
using Catch::Approx;
#else
#include <catch2/catch.hpp>
#endif

#include <string>

// Matches a message that holds this text: CHECK_THROWS_WITH(f(), says("matmul") && says("(2, 3)")).
inline auto says(const std::string& text) {
#if HEDDLE_CATCH_MAJOR >= 3
  return Catch::Matchers::ContainsSubstring(text);
#else
  return Catch::Matchers::Contains(text);
#endif
}
