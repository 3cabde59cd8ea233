// The checks that every entry of the op table goes through. `test-autograd "[ops]" -c NAME` runs them for one op.
// In a failure, tensor 0 is the result and the rest are the gradients of the operands.
#include <cfloat>

#include "support/everywhere.h"
#include "support/op_cases.h"

namespace heddle::test {
namespace {

using Tensors = std::vector<Tensor>;
// Gives a tensor another place in memory.
using Arrange = std::function<Tensor(const Tensor&)>;

// Both devices round bf16 at the same points, so they differ only where a rounding tips the other way.
constexpr double kBf16Ulps = 2;

Tensor as_is(const Tensor& x) { return x; }

Tensor in_order(const Tensor& x, const Dims& order) {
  Tensor result = Tensor::allocate_as(Layout::dense(x.shape(), order), x.options());
  result.assign(x);
  return result;
}

Tensor transposed(const Tensor& x) {
  Dims order;
  for (int d = x.dim() - 1; d >= 0; --d) order.push_back(d);
  return in_order(x, order);
}

Tensor channels_last(const Tensor& x) { return x.dim() == 4 ? in_order(x, {0, 2, 3, 1}) : x; }

// Every `step`-th element of longer rows, from the second on. What lies between would spoil any result that read it.
template <int Step>
Tensor sliced(const Tensor& x) {
  if (x.dim() == 0) return sliced<Step>(x.unsqueeze(0))[0];
  const int64_t span = x.size(-1) * Step;
  const Scalar poison = is_floating(x.dtype()) ? Scalar(kNan) : Scalar(-1);
  Tensor view = full(x.shape().with(x.dim() - 1, span + 3), poison, x.options()).slice(-1, 1, span + 1, Step);
  view.assign(x);
  return view;
}

// This one changes the values too.
template <int Dim>
Tensor broadcast(const Tensor& x) {
  return x.dim() == 0 || x.numel() == 0 ? x : x.narrow(Dim, 0, 1).expand(x.shape());
}

const std::vector<std::pair<std::string, Arrange>> kLayouts{
    {"transposed", transposed}, {"channels last", channels_last}, {"padded", sliced<1>}, {"stepped", sliced<2>}};

struct Run {
  Device device;
  DType real = DType::f32;
  int order = 1;
  Arrange arrange = as_is;
  int only = -1;  // the one operand to arrange, where the upstream gradient counts as the last
};

Tensors operands(const Sample& sample, Device device, DType real) {
  Generator random{7};
  Tensors x;
  for (const Data& data : sample) x.push_back(data.make(device, real, random));
  return x;
}

// The result, then its gradients. At order 2: the gradients of a weighting of those gradients.
Tensors outcome(const OpCase& c, const Sample& sample, const Run& run) {
  const auto arranged = [&](const Tensor& x, int place) {
    return run.only < 0 || run.only == place ? run.arrange(x).detach() : x;
  };
  Generator random{8};
  const auto weights_for = [&](const Tensor& y) { return noise(y.shape(), -1, 2).make(run.device, y.dtype(), random); };
  Tensors x = operands(sample, run.device, run.real);
  Tensors leaves;
  for (int i = 0; i < std::ssize(x); ++i) {
    x[i] = arranged(x[i], i);
    if (is_floating(x[i].dtype()) && std::min(c.order, run.order) > 0) leaves.push_back(x[i].requires_grad_());
  }
  manual_seed(9);
  const Tensor y = c.op(x);
  if (!y.requires_grad()) return {y};
  const Tensor upstream = arranged(weights_for(y), std::ssize(x));
  Tensors results = grad(y, leaves, {.upstream = upstream, .create_graph = run.order == 2});
  if (run.order == 2) {
    Tensor total = square(y).sum() / 8;
    for (const Tensor& gradient : results) total = total + (gradient * weights_for(gradient)).sum();
    results = grad(total, leaves);
  }
  results.insert(results.begin(), y);
  for (Tensor& result : results) result = result.detach();
  return results;
}

std::string describe(const Sample& sample) {
  std::string text = "operands";
  for (const Data& data : sample) text += " " + to_string(data.shape);
  return text;
}

// HEDDLE_TEST_PART=2/4 takes every fourth op from the second, so that several processes can share the compiling.
template <class Check>
void for_each_op(const Check& check) {
  const char* given = std::getenv("HEDDLE_TEST_PART");
  const std::string share = given != nullptr ? given : "1/1";
  const size_t parts = std::stoul(share.substr(share.find('/') + 1));
  for (size_t i = std::stoul(share) - 1; i < op_cases().size(); i += parts) {
    const OpCase& c = op_cases()[i];
    DYNAMIC_SECTION(c.name) { check(c); }
  }
}

template <class Check>
void for_each_sample(const std::vector<Device>& devices, const Check& check) {
  for_each_op([&](const OpCase& c) {
    for (const Sample& sample : c.samples) {
      for (const Device device : devices) {
        INFO(describe(sample) << " on " << device);
        check(c, sample, device);
      }
    }
  });
}

void check_against_reference(const OpCase& c, const Sample& sample, Run run, Tolerance tolerance) {
  INFO(describe(sample) << " as " << run.real << " on " << run.device);
  const Tensors actual = outcome(c, sample, run);
  run.device = Device::reference();
  CHECK(matches(actual, outcome(c, sample, run), tolerance));
}

void check_queued_against_immediate(const OpCase& c, const Sample& sample, const Run& run) {
  const auto in_mode = [&](bool immediate) {
    const Immediate mode(immediate);
    return outcome(c, sample, run);
  };
  const Tensors queued = in_mode(false);
  flush();
  const Tolerance rounding{run.real == DType::bf16 ? kBf16Ulps : c.ulps};
  CHECK(matches(queued, in_mode(true), is_host(run.device) ? kSameBits : rounding));
}

int64_t largest_operand(const Sample& sample) {
  int64_t largest = 0;
  for (const Data& data : sample) largest = std::max(largest, data.shape.numel());
  return largest;
}

// Each value with both signs, along one dimension for each operand.
Sample grid_of(size_t arity, const std::vector<double>& sizes) {
  std::vector<double> values{kNan};
  for (const double size : sizes) values.insert(values.end(), {size, -size});
  Sample sample{reals(values)};
  if (arity == 2) sample.push_back(reals({std::ssize(values), 1}, values));
  return sample;
}

TEST_CASE("ops give the values that were worked out for them", "[ops]") {
  for_each_op([](const OpCase& c) {
    for (const OpCase::Example& example : c.examples) {
      INFO(describe(example.inputs));
      everywhere([&](Device device) {
        const Tensor y = c.op(operands(example.inputs, device, DType::f32));
        CHECK(y.shape() == example.result.shape);
        CHECK(y.dtype() == example.result.dtype);
        CHECK(y.device() == device);
        CHECK(holds(y, example.result.values, {std::min(c.ulps, 4.0)}));
      });
    }
  });
}

TEST_CASE("gradients and second derivatives match finite differences", "[ops]") {
  for_each_sample({Device::reference()}, [](const OpCase& c, const Sample& sample, Device device) {
    const Tensors x = operands(sample, device, DType::f64);
    if (c.order == 0 || c.op(x).dtype() != DType::f64) return;
    // A step of 1e-6 leaves about 1e-16 / 1e-6 of the function's size in rounding, and 1e-12 in truncation.
    CHECK_NOTHROW(gradcheck(c.op, x, {.atol = 1e-7, .rtol = 1e-6, .order = c.order}));
  });
}

TEST_CASE("each device matches the reference in each dtype", "[ops]") {
  for_each_sample(devices_under_test(), [](const OpCase& c, const Sample& sample, Device device) {
    check_against_reference(c, sample, {device}, {c.ulps});
    check_against_reference(c, sample, {device, DType::bf16}, {std::min(c.ulps, kBf16Ulps)});
    // Some results are f32 whatever the operands are, and randn is computed in f32.
    if (c.name != "randn") check_against_reference(c, sample, {device, DType::f64}, {c.ulps});
    if (!c.integers) return;
    for (const DType dtype : {DType::u8, DType::i32, DType::i64})
      check_against_reference(c, sample, {device, dtype}, {c.ulps});
  });
}

TEST_CASE("ops in bf16 are the f32 ops, rounded a few times", "[ops]") {
  for_each_sample({Device::reference()}, [](const OpCase& c, const Sample& sample, Device device) {
    Tensors x = operands(sample, device, DType::bf16);
    manual_seed(9);
    const Tensor narrow = c.op(x);
    for (Tensor& operand : x) operand = operand.dtype() == DType::bf16 ? operand.to(DType::f32) : operand;
    manual_seed(9);
    const bool keeps_dtype = sample[0].dtype == DType::f32 && c.order > 0 && is_floating(narrow.dtype());
    CHECK(matches(narrow, c.op(x).to(keeps_dtype ? DType::bf16 : narrow.dtype()), {kBf16Ulps}));
  });
}

TEST_CASE("second derivatives in f32 match the reference", "[ops]") {
  for_each_sample(devices_under_test(), [](const OpCase& c, const Sample& sample, Device device) {
    if (c.order == 2) check_against_reference(c, sample, {.device = device, .order = 2}, {2 * c.ulps});
  });
}

TEST_CASE("queued ops match immediate ones", "[ops]") {
  for_each_sample(devices_under_test(), [](const OpCase& c, const Sample& sample, Device device) {
    check_queued_against_immediate(c, sample, {device});
    check_queued_against_immediate(c, sample, {device, DType::bf16});
    check_queued_against_immediate(c, sample, {.device = device, .arrange = transposed});
    if (c.order == 2) check_queued_against_immediate(c, sample, {.device = device, .order = 2});
    if (c.integers) check_queued_against_immediate(c, sample, {device, DType::u8});
  });
}

TEST_CASE("strided operands and upstream gradients act as dense copies do", "[ops]") {
  auto layouts = kLayouts;
  layouts.insert(layouts.end(), {{"first broadcast", broadcast<0>}, {"last broadcast", broadcast<-1>}});
  for_each_sample(all_devices(), [&](const OpCase& c, const Sample& sample, Device device) {
    for (const auto& [name, arrange] : layouts) {
      const Arrange copied = [&strided = arrange](const Tensor& x) { return strided(x).contiguous(); };
      for (int only = -1; only <= std::ssize(sample); ++only) {
        INFO(name << ", operand " << only);
        const Tensors strided = outcome(c, sample, {.device = device, .arrange = arrange, .only = only});
        // Equal values can cancel to nothing, as in the gradient of a softmax.
        CHECK(matches(strided, outcome(c, sample, {.device = device, .arrange = copied, .only = only}),
                      {.ulps = c.ulps, .least_scale = name.ends_with("broadcast") ? 1.0 : 0.0}));
      }
    }
  });
}

TEST_CASE("an operand on another device is an error that names both", "[ops][faults]") {
  for_each_sample(devices_under_test(), [](const OpCase& c, const Sample& sample, Device device) {
    for (size_t moved = 0; moved < sample.size() && sample.size() > 1; ++moved) {
      INFO("operand " << moved);
      Tensors x = operands(sample, device, DType::f32);
      x[moved] = x[moved].to(Device::reference());
      CHECK_THROWS_WITH(c.op(x), says(to_string(device)) && says("reference"));
    }
  });
}

TEST_CASE("an operand that is assigned to before backward is an error, or changes no gradient", "[ops][faults]") {
  for_each_sample(devices_under_test(), [](const OpCase& c, const Sample& sample, Device device) {
    for (size_t changed = 0; changed < sample.size() && c.order > 0; ++changed) {
      INFO("operand " << changed);
      const Tensors x = operands(sample, device, DType::f32);
      Tensors leaves;
      for (const Tensor& operand : x) {
        if (is_floating(operand.dtype())) leaves.push_back(operand.requires_grad_());
      }
      const Tensor y = c.op(x);
      if (!y.requires_grad()) return;
      const GradOptions options{.upstream = randn_like(y), .retain_graph = true};
      const Tensors before = grad(y, leaves, options);
      x[changed].assign(0);
      try {
        const Tensors after = grad(y, leaves, options);
        CHECK(matches(after, before, {c.ulps}));
      } catch (const Error& error) {
        CHECK_THAT(error.what(), says("assigned"));
      }
    }
  });
}

TEST_CASE("ops take a batch of nothing, in memory that held NaNs", "[ops][faults]") {
  for_each_op([](const OpCase& c) {
    if (c.samples.empty()) return;
    Sample sample = c.samples[0];
    const int64_t batch = sample[0].shape[0];
    for (Data& data : sample) {
      if (!data.shape.empty() && data.shape[0] == batch) data.shape[0] = 0;
    }
    everywhere([&](Device device) {
      if (c.refuses_empty) {
        CHECK_THROWS_AS(outcome(c, sample, {device}), Error);
        return;
      }
      for (const Data& data : sample) full(data.shape, kNan, {.device = device}).to_vector<float>();
      const Tensors results = outcome(c, sample, {device});
      CHECK(matches(results, outcome(c, sample, {Device::reference()}), {c.ulps}));
      for (size_t i = 1; i < results.size(); ++i) CHECK(holds(results[i], std::vector<double>(results[i].numel())));
    });
  });
}

TEST_CASE("large and awkward sizes match the reference in each layout", "[ops][large]") {
  for_each_op([](const OpCase& c) {
    for (const Sample& sample : c.large_samples) {
      const Tensors expected = outcome(c, sample, {Device::reference()});
      for (const Device device : devices_under_test()) {
        INFO(describe(sample) << " on " << device);
        CHECK(matches(outcome(c, sample, {device}), expected, {c.ulps}));
        check_queued_against_immediate(c, sample, {device});
        for (const auto& [name, arrange] : kLayouts) {
          if (name == "channels last" && sample[0].shape.size() != 4) continue;
          for (const int only : {-1, 0}) {
            INFO(name << ", operand " << only);
            CHECK(
                matches(outcome(c, sample, {.device = device, .arrange = arrange, .only = only}), expected, {c.ulps}));
          }
        }
        if (largest_operand(sample) > 2000) continue;  // the reference is slow
        check_against_reference(c, sample, {device, DType::bf16, 0}, {std::min(c.ulps, kBf16Ulps)});
        if (c.integers) check_against_reference(c, sample, {device, DType::i32}, {c.ulps});
      }
    }
  });
}

TEST_CASE("elementwise ops match the reference on special values", "[ops]") {
  // Denormals, the ends of exp's range, the last fraction, and angles that need a long reduction.
  const std::vector<double> extreme{0,   1e-45, 1e-40,     FLT_MIN, 1e-20, 1e-7,    1e-3, 0.49999997, 0.5,
                                    1,   1.5,   2,         3,       10,    20,      87,   88.7,       89,
                                    104, 1e3,   8388607.5, 1e10,    1e20,  FLT_MAX, kInf};
  // A gradient's formula has several steps, which only the reference takes in a wider range than f32's.
  const std::vector<double> tame{0, 0.5, 1, 2, kInf};
  for_each_op([&](const OpCase& c) {
    if (!c.specials) return;
    const size_t arity = c.samples[0].size();
    for (const Device device : devices_under_test()) {
      check_against_reference(c, grid_of(arity, extreme), {.device = device, .order = 0}, *c.specials);
      check_against_reference(c, grid_of(arity, tame), {device}, {c.ulps});
    }
  });
}

}  // namespace
}  // namespace heddle::test
