// The kernels that choose their tiling from the sizes, on sizes and options drawn at random, against f64 definitions.
#include "support/everywhere.h"

namespace heddle::test {
namespace {

using Tensors = std::vector<Tensor>;

struct Draw {
  int64_t operator()(int64_t low, int64_t high) { return low + random.below(high - low + 1); }
  bool coin() { return random.below(2) == 0; }
  // Mostly small, sometimes up to `most`.
  int64_t size(int64_t most) { return (*this)(1, coin() ? most : std::min<int64_t>(most, 9)); }

  Generator random;
};

struct Case {
  std::vector<Shape> shapes;
  std::function<Tensor(const Tensors&)> function;
};

Tensors outcome(const Case& c, TensorOptions options, bool transposed) {
  manual_seed(1);
  Tensors x;
  for (const Shape& shape : c.shapes) {
    const Tensor values = randn(shape).to(options.dtype).to(options.device);
    x.push_back((transposed && shape.size() > 1 ? values.mT().contiguous().mT() : values).detach().requires_grad_());
  }
  const Tensor y = c.function(x);
  Tensors results = grad(y, x, {.upstream = randn(y.shape()).to(options.device)});
  results.push_back(y.detach());
  for (Tensor& result : results) result = result.to(DType::f32).to(Device::cpu());
  return results;
}

template <class Make>
void check_random_cases(const Make& make, TensorOptions oracle = {DType::f64}) {
  const char* wanted = std::getenv("HEDDLE_TEST_SHAPES");
  for (int seed = 0; seed < (wanted != nullptr ? std::stoi(wanted) : 40); ++seed) {
    Draw draw{Generator{static_cast<std::uint64_t>(seed)}};
    const Case c = make(draw);
    INFO("seed " << seed << ", shapes " << c.shapes.front() << " to " << c.shapes.back());
    const Tensors expected = outcome(c, oracle, false);
    for (const Device device : devices_under_test()) {
      CHECK(matches(outcome(c, {.device = device}, draw.coin()), expected, {.ulps = 128, .least_scale = 1}));
    }
  }
}

TEST_CASE("convolutions of random geometry", "[shapes][large]") {
  check_random_cases([](Draw& draw) {
    const bool winograd = draw.coin();
    const int64_t side = 1 + 2 * draw(1, 2);
    const Size2 kernel = winograd ? Size2(side) : Size2(draw(1, 5), draw(1, 5));
    ConvOptions options{.padding = {draw(0, 5), draw(0, 3)}};
    if (!winograd)
      options = {{draw(1, 3), draw(1, 4)}, options.padding, {draw(1, 2), draw(1, 3)}, draw.coin() ? 1 : draw(2, 20)};
    const auto channels = [&] { return winograd ? draw(16, 40) : (draw.coin() ? 1 : draw.size(70 / options.groups)); };
    const Shape weight{channels() * options.groups, channels(), kernel.height, kernel.width};
    const Shape x{draw(1, 4), weight[1] * options.groups, kernel.height * options.dilation.height + draw(0, 12),
                  kernel.width * options.dilation.width + draw(0, 12)};
    return Case{{x, weight[0], weight}, [=](const Tensors& in) { return conv2d(in[0], in[2], in[1], options); }};
  });
}

TEST_CASE("depthwise 3×3 convolutions of random sizes", "[shapes][large]") {
  check_random_cases([](Draw& draw) {
    const Shape x{draw(1, 4), draw.size(70), draw.size(20), draw.size(20)};
    const bool biased = draw.coin();
    return Case{{x, x[1], {x[1], 1, 3, 3}}, [=](const Tensors& in) {
                  const ConvOptions options{.padding = 1, .groups = x[1]};
                  return biased ? conv2d(in[0], in[2], in[1], options)
                                : conv2d(in[0], in[2], {}, options) + in[1].sum();
                }};
  });
}

TEST_CASE("pools of random geometry", "[shapes][large]") {
  check_random_cases([](Draw& draw) {
    const bool max = draw.coin();
    const Size2 kernel(draw(1, 4), draw(1, 4));
    const PoolOptions options{{draw(1, 5), draw(1, 5)},
                              {draw(0, kernel.height / 2), draw(0, kernel.width / 2)},
                              max ? draw(1, 2) : 1,
                              draw.coin(),
                              draw.coin()};
    const Shape x{draw(1, 3), draw.size(40), draw(8, 20), draw(8, 20)};
    return Case{{x}, [=](const Tensors& in) { return (max ? max_pool2d : avg_pool2d)(in[0], kernel, options); }};
  });
}

TEST_CASE("products of random sizes, with programs fused in", "[shapes][large]") {
  check_random_cases([](Draw& draw) {
    const int64_t rows = draw.size(900);
    const int64_t depth = draw.size(600);
    const int64_t columns = draw.size(700);
    const double scale = 1 / std::sqrt(static_cast<double>(depth));
    if (draw.coin()) {
      const int64_t batch = draw(1, 4);
      return Case{{{batch, rows, depth}, {draw.coin() ? batch : 1, depth, columns}},
                  [](const Tensors& in) { return matmul(in[0], in[1]); }};
    }
    return Case{{{rows, depth}, columns, {rows, 1}, {columns, depth}},
                [=](const Tensors& in) { return tanh(linear(in[0], in[3], in[1]) * scale) * in[2]; }};
  });
}

TEST_CASE("deep products with small results", "[shapes][large]") {
  check_random_cases([](Draw& draw) {
    const Shape x{draw.size(70), draw(1000, 4000)};
    const int64_t columns = draw.size(70);
    const bool fused = draw.coin();
    return Case{{x, {columns, x[1]}, columns}, [=](const Tensors& in) {
                  const Tensor y = linear(in[0], in[1], in[2]);
                  return fused ? y * in[2] : y;
                }};
  });
}

TEST_CASE("maps over long rows that are broadcast, transposed or reversed", "[shapes][large]") {
  check_random_cases([](Draw& draw) {
    const Shape shape{draw(1, 3), draw.size(40), draw(300, 2200)};
    const bool folds = draw.coin();
    return Case{{shape, {shape[0], shape[2], shape[1]}, shape[2], {shape[1], 1}}, [=](const Tensors& in) {
                  const Tensor y = where(in[0] > 0, in[0] * in[3], tanh(in[1].mT()) - in[2]);
                  return folds ? (y * in[3]).sum(2) : flip(y, 2);
                }};
  });
}

TEST_CASE("lone instructions on operands that are broadcast or sliced", "[shapes][large]") {
  check_random_cases([](Draw& draw) {
    const Shape shape{draw.size(5), draw.size(90), draw.size(300)};
    const auto broadcast = [&] {
      return Shape{draw.coin() ? 1 : shape[0], draw.coin() ? 1 : shape[1], draw.coin() ? 1 : shape[2]};
    };
    const int64_t how = draw(0, 3);
    return Case{{shape.with(2, shape[2] + 3), broadcast()}, [=](const Tensors& in) {
                  const Immediate unfused;
                  const Tensor x = in[0].narrow(2, 2, shape[2]);
                  if (how < 2) return how == 0 ? x * in[1] - 2 : 3 * (in[1] - x);
                  return how == 2 ? x / (abs(in[1]) + 1) : triu(in[1] + x, 1);
                }};
  });
}

TEST_CASE("softmax down columns, some of whose scores are hidden", "[shapes][large]") {
  check_random_cases([](Draw& draw) {
    const Shape shape{draw(1, 3), draw(2, 200), draw.size(700)};
    const bool take_log = draw.coin();
    return Case{{shape}, [=](const Tensors& in) {
                  const Tensor hidden = (arange(shape[1], in[0].device()) % 3 == 1).unsqueeze(1);
                  const Tensor x = where(hidden, -INFINITY, 3 * in[0] + 20).contiguous();
                  return take_log ? where(hidden, 0, log_softmax(x, 1)) : softmax(x, 1);
                }};
  });
}

TEST_CASE("reductions over random dimensions", "[shapes][large]") {
  check_random_cases([](Draw& draw) {
    const Shape shape{draw.size(20), draw.size(300), draw.size(8), draw.size(40)};
    Dims dims;
    for (int d = 0; d < 4; ++d) {
      if (draw.coin()) dims.push_back(d);
    }
    const bool sum = draw.coin();
    return Case{{shape}, [=](const Tensors& in) { return sum ? square(in[0]).mean(dims) : in[0].amax(dims); }};
  });
}

TEST_CASE("reductions down columns that span many tiles", "[shapes][large]") {
  check_random_cases([](Draw& draw) {
    const Shape shape =
        draw.coin() ? Shape{draw(1, 3), draw(2, 6), draw(500, 9000)} : Shape{1, draw(120, 140), draw(500, 1100)};
    const int64_t how = draw(0, 2);
    return Case{{shape}, [=](const Tensors& in) {
                  return how == 0 ? (2 * in[0]).sum(1) : (how == 1 ? in[0].amin(1) : in[0].max(1).values);
                }};
  });
}

// The CPU's f64 shares these kernels, so the reference is the oracle.
TEST_CASE("moves and choices of random sizes", "[shapes][large]") {
  const auto make = [](Draw& draw) {
    const Shape shape{draw.size(6), draw.size(150), draw.size(300)};
    const int64_t dim = draw(0, 2);
    const int64_t how = draw(0, 5);
    const int64_t count = draw.size(shape[dim]);
    return Case{{shape}, [=](const Tensors& in) {
                  const Tensor& x = in[0];
                  const Tensor index = randint(0, count, shape, x.device());
                  // Many ties, and values that are not numbers.
                  const Tensor rough = where(x > 2.5, NAN, round(3 * x.detach()));
                  switch (how) {
                    case 0: return gather(x, dim, index);
                    case 1: return scatter_add(x, dim, index, x);
                    case 2: return gather(x, dim, topk(rough, count, dim, count % 2 == 0).indices);
                    case 3: return tril(flip(x, dim), count - 5);
                    case 4: return roll(repeat(x, {1, 2, 2}), count, dim);
                    default: return x * index.to(DType::u8) + one_hot(index.select(2, 0) % shape[2], shape[2]);
                  }
                }};
  };
  check_random_cases(make, {DType::f64, Device::reference()});
}

TEST_CASE("attention of random sizes and options", "[shapes][large]") {
  check_random_cases([](Draw& draw) {
    const Shape k{draw(1, 3), draw(1, 2), draw.size(200), draw.size(80)};
    const Shape q{k[0], k[1] * draw(1, 3), draw.size(200), k[3]};
    attention::Options options{.dropout = draw.coin() ? 0 : 0.2, .key_count = draw(0, k[2])};
    const int64_t radius = draw(0, 100);
    if (draw.coin())
      options.pattern =
          attention::rule([=](Expr head, Expr i, Expr j) { return abs(i - j) <= radius + head || j % 97 == 3; });
    if (draw.coin()) options.pattern = options.pattern & attention::causal();
    if (draw.coin())
      options.score =
          attention::score([](Expr s, Expr, Expr head, Expr i, Expr j) { return s - abs(i - j) * 0.0625 * head; });
    const bool padded = draw.coin();
    return Case{{q, k, k.with(3, draw.size(80))}, [=](const Tensors& in) {
                  attention::Options own = options;
                  const auto lengths = [&](int64_t most) { return randint(0, most + 1, k[0], in[0].device()); };
                  if (padded) {
                    own.key_starts = floor_divide(lengths(options.key_count.value()), 2);
                    own.key_lengths = lengths(options.key_count.value());
                    own.query_lengths = lengths(q[2]);
                  }
                  return scaled_dot_product_attention(in[0], in[1], in[2], own);
                }};
  });
}

TEST_CASE("attention with a table of distances, whose indices count up along a tile", "[shapes][large]") {
  check_random_cases([](Draw& draw) {
    const int64_t length = draw.size(150);
    const Shape shape{1, 2, length, 8};
    return Case{{shape, 2 * length - 1}, [=](const Tensors& in) {
                  const auto bias = [](Expr s, Expr, Expr, Expr i, Expr j, Expr table, Expr last) {
                    return s + table[i - j + last[0]];
                  };
                  const attention::Score score = attention::score(bias, {in[1], tensor({length - 1}, in[1].device())});
                  return attention::attend(in[0], in[0], in[0], {.score = score}).output;
                }};
  });
}

TEST_CASE("indices that count up past the end of a table are an error", "[shapes]") {
  everywhere([](Device device) {
    const auto look_up = elementwise("look_up", [](Expr table, Expr i) { return table[i]; });
    const Tensor table = randn(40, {.device = device});
    CHECK(matches(look_up(table, arange(8, 40, 1, device)), table.slice(0, 8), kSameBits));
    CHECK_THROWS_WITH(look_up(table, arange(9, 41, 1, device)).to_vector<float>(), says("40"));
    CHECK_THROWS_WITH(look_up(table, arange(-1, 31, 1, device)).to_vector<float>(), says("-1"));
  });
}

}  // namespace
}  // namespace heddle::test
