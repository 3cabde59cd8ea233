// The vocabulary of the op table, and the table as a whole.
#include "support/op_cases.h"

#include <heddle/autograd/ops/create.h>

#include <cmath>
#include <numeric>

namespace heddle::test {

Tensor Data::make(Device device, DType real, Generator& random) const {
  const DType target = dtype == DType::f32 ? real : dtype;
  const int64_t count = shape.numel();
  std::vector<int64_t> elements(count);  // wide enough for any dtype
  for (int64_t i = 0; i < count; ++i) {
    double value = values.empty() ? low + (high - low) * random.uniform() : values[i];
    if (values.empty() && !is_floating(dtype)) value = std::floor(value);
    if (is_floating(dtype) && !is_floating(target))
      value = std::ceil(4 * std::abs(value)) * (value < 0 && target != DType::u8 ? -1 : 1);
    Scalar(value).store(elements.data(), target, i);
  }
  return Tensor::from_host(elements.data(), shape, {target, device});
}

Data reals(const Shape& shape, std::vector<double> values) { return {shape, std::move(values)}; }
Data reals(const std::vector<double>& values) { return reals(std::ssize(values), values); }
Data ints(const Shape& shape, std::vector<double> values) { return {shape, std::move(values), DType::i64}; }
Data ints(const std::vector<double>& values) { return ints(std::ssize(values), values); }
Data bools(const Shape& shape, std::vector<double> values) { return {shape, std::move(values), DType::boolean}; }
Data bools(const std::vector<double>& values) { return bools(std::ssize(values), values); }
Data number(double value) { return reals(Shape{}, {value}); }

Data counted(const Shape& shape) {
  std::vector<double> values(shape.numel());
  std::iota(values.begin(), values.end(), 1);
  return reals(shape, values);
}

Data noise(const Shape& shape, double low, double high) { return {shape, {}, DType::f32, low, high}; }
Data positive(const Shape& shape) { return noise(shape, 0.25, 2); }
Data indices(const Shape& shape, int64_t bound) { return {shape, {}, DType::i64, 0, static_cast<double>(bound)}; }
Data mask(const Shape& shape) { return {shape, {}, DType::boolean, 0, 2}; }

OpCase& OpCase::gives(Sample inputs, Data result) {
  examples.push_back({std::move(inputs), std::move(result)});
  return *this;
}
OpCase& OpCase::on(Sample inputs) {
  samples.push_back(std::move(inputs));
  return *this;
}
OpCase& OpCase::large(Sample inputs) {
  large_samples.push_back(std::move(inputs));
  return *this;
}
OpCase& OpCase::within(double allowed_ulps) {
  ulps = allowed_ulps;
  return *this;
}
OpCase& OpCase::derivatives(int count) {
  order = count;
  return *this;
}
OpCase& OpCase::with_integers() {
  integers = true;
  return *this;
}
OpCase& OpCase::needs_elements() {
  refuses_empty = true;
  return *this;
}
OpCase& OpCase::with_specials(Tolerance tolerance) {
  specials = tolerance;
  return *this;
}

OpCase& OpTable::add(std::string name, std::function<Tensor(In)> op) {
  cases.push_back({std::move(name), std::move(op)});
  return cases.back();
}

const std::deque<OpCase>& op_cases() {
  static const OpTable table = [] {
    OpTable all;
    add_elementwise_cases(all);
    add_shape_cases(all);
    add_reduction_cases(all);
    add_network_cases(all);
    add_attention_cases(all);
    return all;
  }();
  return table.cases;
}

}  // namespace heddle::test
