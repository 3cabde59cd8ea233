// Finds the first element that is further off than a tolerance allows.
#include "support/compare.h"

#include <heddle/tensor/check.h>

#include <cfloat>
#include <cmath>
#include <ostream>

namespace heddle::test {
namespace {

double epsilon_of(DType dtype) {
  if (!is_floating(dtype)) return 0;
  if (dtype == DType::bf16) return 0x1p-7;
  return dtype == DType::f32 ? FLT_EPSILON : DBL_EPSILON;
}

Verdict compare(const std::vector<double>& actual, const std::vector<double>& expected, double epsilon,
                Tolerance tolerance) {
  if (actual.size() != expected.size()) return {message("{} elements, not {}", actual.size(), expected.size())};
  if (!tolerance.signed_zeros && actual == expected) return {};
  double largest = 0;
  for (const double value : expected) {
    if (std::isfinite(value) && std::abs(value) > largest) largest = std::abs(value);
  }
  const double underflow = tolerance.per_element && tolerance.ulps > 0 ? FLT_MIN : 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    const double got = actual[i];
    const double wanted = expected[i];
    if (got == wanted && (!tolerance.signed_zeros || std::signbit(got) == std::signbit(wanted))) continue;
    if (std::isnan(got) && std::isnan(wanted)) continue;
    const double unit = epsilon * std::max(tolerance.per_element ? std::abs(wanted) : largest, tolerance.least_scale);
    const double error = std::abs(got - wanted);
    if (got != wanted && std::isfinite(wanted) && error <= tolerance.ulps * unit + underflow) continue;
    return {message("element {} of {} is {:.9g}, not {:.9g}: off by {:.3g} ulps, where {} are allowed", i,
                    actual.size(), got, wanted, error / unit, tolerance.ulps)};
  }
  return {};
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Verdict& verdict) {
  return out << (verdict ? "true" : verdict.problem);
}

Verdict matches(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  if (actual.defined() != expected.defined()) return {"only one of the tensors is defined"};
  if (!actual.defined()) return {};
  if (actual.shape() != expected.shape() || actual.dtype() != expected.dtype()) {
    return {message("{} {}, not {} {}", actual.dtype(), actual.shape(), expected.dtype(), expected.shape())};
  }
  Verdict verdict =
      compare(actual.to_vector<double>(), expected.to_vector<double>(), epsilon_of(actual.dtype()), tolerance);
  if (verdict && actual.dtype() == DType::i64 && actual.to_vector<int64_t>() != expected.to_vector<int64_t>())
    return {"the integers differ in their low bits"};
  return verdict;
}

Verdict matches(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected, Tolerance tolerance) {
  if (actual.size() != expected.size()) return {message("{} tensors, not {}", actual.size(), expected.size())};
  for (size_t i = 0; i < actual.size(); ++i) {
    if (const Verdict verdict = matches(actual[i], expected[i], tolerance); !verdict)
      return {message("tensor {}: {}", i, verdict.problem)};
  }
  return {};
}

Verdict holds(const Tensor& actual, const std::vector<double>& expected, Tolerance tolerance) {
  return compare(actual.to_vector<double>(), expected, epsilon_of(std::min(actual.dtype(), DType::f32)), tolerance);
}

}  // namespace heddle::test
