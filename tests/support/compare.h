// Comparing tensors, on the host and without the library's own ops: CHECK(holds(x, {1, 2, 3})).
#pragma once

#include <heddle/tensor/tensor.h>

#include <limits>
#include <string>
#include <vector>

namespace heddle::test {

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// True, or what is wrong.
struct Verdict {
  std::string problem;
  explicit operator bool() const { return problem.empty(); }
};
std::ostream& operator<<(std::ostream& out, const Verdict& verdict);

// An element may be off by `ulps` times its dtype's epsilon times a scale. The scale is the largest finite value that
// is expected, because the error of a sum goes with its terms. NaNs, infinities and integers must be equal.
struct Tolerance {
  double ulps = 4;
  double least_scale = 0;    // for results that are small because larger terms cancel
  bool per_element = false;  // the scale is each element's own size, and results below the normal range may be 0
  bool signed_zeros = false;
};
constexpr Tolerance kSameBits{.ulps = 0, .signed_zeros = true};

// The shapes and dtypes must be equal too. Two undefined tensors match.
Verdict matches(const Tensor& actual, const Tensor& expected, Tolerance tolerance = {});
Verdict matches(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected, Tolerance tolerance = {});
// Against row-major literals, which are good to the precision of f32 at most.
Verdict holds(const Tensor& actual, const std::vector<double>& expected, Tolerance tolerance = {});

}  // namespace heddle::test
