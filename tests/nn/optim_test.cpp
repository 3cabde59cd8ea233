// Optimizers, their groups and state, schedules and clipping.
#include <cmath>

#include "support/everywhere.h"

namespace heddle::test {
namespace {

Tensor leaf(std::initializer_list<double> values, Device device = {}) {
  return tensor(values, device).requires_grad_();
}

// Steps down the slope of sum(p³) / 3.
void descend(optim::Optimizer& optimizer, const Tensor& p, int steps) {
  for (int i = 0; i < steps; ++i) {
    optimizer.zero_grad();
    (pow(p, 3).sum() / 3).backward();
    optimizer.step();
  }
}

template <class Rule, class Options>
void check_four_steps(const Options& options, const std::vector<double>& expected) {
  everywhere([&](Device device) {
    const Tensor p = leaf({1, -2}, device);
    Rule optimizer({p}, options);
    descend(optimizer, p, 4);
    CHECK(holds(p, expected));

    // Two steps, and two more by a new optimizer that has the first one's state.
    const Tensor q = leaf({1, -2}, device);
    Rule first({q}, options);
    descend(first, q, 2);
    Rule second({q}, options);
    second.set_lr(7);
    second.load_state_dict(first.state_dict());
    descend(second, q, 2);
    CHECK(second.steps() == 4);
    CHECK(matches(q, p, kSameBits));
  });
}

// The values were recorded from PyTorch, in f64.
TEST_CASE("SGD takes PyTorch's steps", "[optim]") {
  const auto check = check_four_steps<optim::SGD, optim::SGDOptions>;
  check({}, {0.99601197, -2.0160965});
  check({.lr = 0.05, .weight_decay = 0.1}, {0.81057001, -3.0501192});
  check({.lr = 0.05, .momentum = 0.9}, {0.60800681, -4.5563673});
  check({.lr = 0.05, .momentum = 0.9, .dampening = 0.5}, {0.7138309, -3.5271924});
  check({.lr = 0.05, .momentum = 0.9, .weight_decay = 0.1, .nesterov = true}, {0.48823492, -6.5407547});
}

TEST_CASE("Adam and AdamW take PyTorch's steps", "[optim]") {
  const auto adam = check_four_steps<optim::Adam, optim::AdamOptions>;
  adam({}, {0.99600046, -2.0040002});
  adam({.lr = 0.1, .betas = {0.5, 0.8}, .eps = 0.1}, {0.66105299, -2.3980559});
  adam({.lr = 0.1, .weight_decay = 0.5}, {0.60766119, -2.4011697});
  const auto adamw = check_four_steps<optim::AdamW, optim::AdamWOptions>;
  adamw({.lr = 0.1}, {0.60688609, -2.3925687});
  adamw({.lr = 0.1, .weight_decay = 0.5}, {0.46185563, -2});
}

TEST_CASE("a weight that is listed twice is updated once", "[optim][faults]") {
  everywhere([](Device device) {
    const Tensor w = leaf({0}, device);
    optim::SGD optimizer({w, w}, {.lr = 0.1, .keep_grads = true});
    w.sum().backward();
    optimizer.step();
    CHECK(holds(w, {-0.1}));
    CHECK(holds(w.grad(), {1}));
  });
}

TEST_CASE("a step uses the gradients up, and skips a weight that has none", "[optim]") {
  const Tensor used = leaf({1});
  const Tensor idle = leaf({1});
  optim::AdamW optimizer({used, idle}, {.lr = 0.5, .weight_decay = 0.5});
  CHECK_THROWS_WITH(optimizer.step(), says("backward"));
  used.sum().backward();
  optimizer.step();
  CHECK(holds(cat({used, idle}), {0.25, 1}));
  CHECK_THROWS_WITH(used.grad(), says("keep_grads"));
  CHECK_THROWS_WITH(optimizer.step(), says("backward"));
  // Its first step is still a first step.
  idle.sum().backward();
  optimizer.step();
  CHECK(holds(cat({used, idle}), {0.25, 0.25}));
}

TEST_CASE("groups have their own options, under one schedule", "[optim]") {
  const Tensor a = leaf({1});
  const Tensor b = leaf({1});
  optim::SGD optimizer({a}, {.lr = 0.5});
  optimizer.add_group({b}, {.lr = 0.25, .weight_decay = 1});
  optimizer.set_schedule(optim::step_decay(1, 0.5));
  for (int i = 0; i < 2; ++i) {
    (a + b).backward();
    optimizer.step();
  }
  CHECK(holds(cat({a, b}), {0.25, 0.3125}));
  optimizer.set_lr(8, 1);
  CHECK((optimizer.lr() == 0.125 && optimizer.lr(1) == 2));
  CHECK_THROWS_WITH(optimizer.lr(2), says("no group 2"));
  CHECK_THROWS_WITH(optimizer.add_group({a}, {}), says("group 0"));
}

TEST_CASE("bad options and a state that does not fit are errors", "[optim]") {
  const Tensor p = leaf({1, 2});
  CHECK_THROWS_WITH(optim::SGD(std::vector<Tensor>{}), says("no parameters"));
  CHECK_THROWS_WITH(optim::SGD({p * 2}), says("not a leaf"));
  CHECK_THROWS_WITH(optim::SGD({p}, {.lr = -1}), says("rate"));
  CHECK_THROWS_WITH(optim::SGD({p}, {.nesterov = true}), says("nesterov"));
  CHECK_THROWS_WITH(optim::Adam({p}, {.betas = {1, 0.5}}), says("betas"));

  optim::Adam source({p});
  descend(source, p, 1);
  optim::Adam other({leaf({1})});
  CHECK_THROWS_WITH(other.load_state_dict(source.state_dict()), says("exp_avg") && says("(2)"));
  CHECK_THROWS_WITH(other.load_state_dict({}), says("steps"));
  CHECK(other.steps() == 0);
}

TEST_CASE("schedules give their factors", "[optim]") {
  const auto factors = [](const optim::Schedule& schedule) {
    std::vector<double> values(7);
    for (int step = 0; step < 7; ++step) values[step] = schedule(step);
    return tensor(values);
  };
  CHECK(holds(factors(optim::linear_decay(4)), {1, 0.75, 0.5, 0.25, 0, 0, 0}));
  CHECK(holds(factors(optim::linear_decay(4, {.warmup = 2, .final = 0.2})), {0.5, 1, 1, 0.6, 0.2, 0.2, 0.2}));
  CHECK(holds(factors(optim::cosine_decay(5, {.warmup = 2})), {0.5, 1, 1, 0.75, 0.25, 0, 0}));
  CHECK(holds(factors(optim::step_decay(3)), {1, 1, 1, 0.1, 0.1, 0.1, 0.01}));
  CHECK(holds(square(factors(optim::inverse_sqrt_decay(2))), {0.25, 1, 2.0 / 3, 0.5, 0.4, 2.0 / 6, 2.0 / 7}));
  CHECK_THROWS_WITH(optim::cosine_decay(1, {.warmup = 2}), says("warm-up"));
  CHECK_THROWS_WITH(optim::step_decay(0), says("period"));
}

TEST_CASE("clipping scales all gradients by one factor, whatever their size", "[optim][faults]") {
  everywhere([](Device device) {
    const auto clipped = [&](double scale, double limit) {
      const Tensor a = leaf({0}, device);
      const Tensor b = leaf({0}, device);
      (a * (3 * scale) + b * (4 * scale)).backward();
      CHECK(holds(optim::clip_grad_norm({a, b, a}, limit), {5 * scale}));
      return cat({a.grad(), b.grad()});
    };
    CHECK(holds(clipped(1e20, 1), {0.6, 0.8}));
    CHECK(holds(clipped(10, 5), {3, 4}));
    CHECK(holds(clipped(1, 10), {3, 4}, {0}));
    CHECK(holds(clipped(1e-25, 1), {3e-25, 4e-25}));
    CHECK(holds(clipped(0, 1), {0, 0}));

    const Tensor p = leaf({-3, 0.5, 3}, device);
    CHECK_THROWS_WITH(optim::clip_grad_norm({p}, 1), says("after backward"));
    (square(p).sum() / 2).backward();
    optim::clip_grad_value({p}, 1);
    CHECK(holds(p.grad(), {-1, 0.5, 1}));
  });
}

TEST_CASE("a NaN in a clipped gradient is an error that changes no weight", "[optim][faults]") {
  everywhere([](Device device) {
    const Tensor good = leaf({1}, device);
    const Tensor bad = leaf({1, 2}, device);
    optim::SGD optimizer({good, bad}, {.lr = 0.1});
    const auto step = [&](bool by_norm) {
      optimizer.zero_grad();
      (good + (bad * tensor({kNan, 1.0}, device)).sum()).backward();
      if (by_norm)
        optim::clip_grad_norm({good, bad}, 1);
      else
        optim::clip_grad_value({good, bad}, 1);
      optimizer.step();
      synchronize();
    };
    CHECK_THROWS_WITH(step(true), says("clip_grad_norm") && says("nan"));
    CHECK_THROWS_WITH(step(false), says("clip_grad_value") && says("nan"));
    CHECK(holds(cat({good, bad}), {1, 1, 2}, {0}));
  });
}

}  // namespace
}  // namespace heddle::test
