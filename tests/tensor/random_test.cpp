// Random numbers: their seeding, and their statistics to within five standard errors.
#include <algorithm>
#include <cmath>
#include <thread>

#include "support/everywhere.h"

namespace heddle::test {
namespace {

constexpr int64_t kDraws = 100'000;

// Whether kDraws values with this deviation could have this mean.
bool mean_is(const Tensor& draws, double mean, double deviation) {
  const auto measured = draws.to(DType::f32).mean().item<double>();
  UNSCOPED_INFO("the mean is " << measured << ", against " << mean);
  return std::abs(measured - mean) < 5 * deviation / std::sqrt(kDraws);
}

bool chance_is(const Tensor& events, double p) { return mean_is(events, p, std::sqrt(p * (1 - p))); }

TEST_CASE("a seed fixes the draws, whenever and wherever they run", "[random]") {
  const auto draws = [](Device device, std::uint64_t seed) {
    manual_seed(seed);
    rand(5, {.device = device});  // dead work still claims its key
    return std::vector{rand(99, {.device = device}), randint(0, 1000, 99, device), randperm(99, device),
                       dropout(ones({9, 11}, {.device = device}).mT())};
  };
  const auto expected = draws(Device::reference(), 5);
  everywhere([&](Device device) { CHECK(matches(draws(device, 5), expected, kSameBits)); });
  const auto others = draws(Device::reference(), 6);
  for (size_t i = 0; i < others.size(); ++i) CHECK(!matches(others[i], expected[i]));
}

TEST_CASE("a generator can be saved, restored and forked", "[random]") {
  const Generator saved = generator();
  const Tensor first = randn(8);
  CHECK(!matches(randn(8), first));
  generator() = saved;
  CHECK(matches(randn(8), first, kSameBits));
  CHECK(saved.fork(1) == saved.fork(1));
  CHECK(saved.fork(1).next() != saved.fork(2).next());
  CHECK_THROWS_AS(generator().below(0), Error);

  std::array<Tensor, 2> drawn;
  for (Tensor& x : drawn) std::thread([&] { x = rand(8); }).join();
  CHECK(!matches(drawn[0], drawn[1]));
}

TEST_CASE("rand and randn have the right moments and no correlation", "[random]") {
  for (const Device device : devices_under_test()) {
    manual_seed(0);
    const TensorOptions options{.device = device};
    const Tensor u = rand(kDraws, options);
    CHECK((u.min().item<float>() >= 0 && u.max().item<float>() < 1));
    CHECK(rand(kDraws, {DType::bf16, device}).max().item<float>() < 1);
    for (const double p : {0.01, 0.5, 0.9}) CHECK(chance_is(u < p, p));
    for (const int64_t lag : {1, 2, 256}) CHECK(mean_is((u - 0.5) * (roll(u, lag, 0) - 0.5), 0, 1.0 / 12));
    CHECK(mean_is((u - 0.5) * (rand(kDraws, options) - 0.5), 0, 1.0 / 12));

    const Tensor z = randn(kDraws, options);
    CHECK(mean_is(z, 0, 1));
    CHECK(mean_is(square(z), 1, std::sqrt(2)));
    CHECK(mean_is(square(square(z)), 3, std::sqrt(96)));
    CHECK(chance_is(z > 2, 0.02275));
  }
}

TEST_CASE("discrete draws have the right chances", "[random]") {
  for (const Device device : devices_under_test()) {
    manual_seed(0);
    const Tensor dice = randint(-1, 2, kDraws, device);
    for (const int face : {-1, 0, 1}) CHECK(chance_is(dice == face, 1.0 / 3));
    CHECK(holds(stack({dice.min(), dice.max()}), {-1, 1}));

    const Tensor weights = tensor({1.0, 0.0, 3.0, 4.0}, device);
    const Tensor picks = multinomial(weights, kDraws, true);
    CHECK(chance_is(picks == 0, 0.125));
    CHECK(chance_is(picks == 2, 0.375));
    CHECK(holds((picks == 1).any(), {0}));
    const Tensor pairs = multinomial(weights.expand({kDraws, 4}), 2);
    CHECK(chance_is((pairs.select(1, 0) == 3) & (pairs.select(1, 1) == 0), 0.5 * 0.25));

    const Tensor dropped = dropout(ones(kDraws, {.device = device}), 0.2);
    CHECK(chance_is(dropped == 0, 0.2));
    CHECK(holds(dropped.max(), {1.25}));
    CHECK(matches(sort(randperm(100, device)).values, arange(100, device)));
  }
}

}  // namespace
}  // namespace heddle::test
