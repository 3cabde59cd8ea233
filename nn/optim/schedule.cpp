// The schedules' formulas.
#include <heddle/nn/optim/schedule.h>
#include <heddle/tensor/check.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace heddle::optim {
namespace {

double ratio(int64_t a, int64_t b) { return static_cast<double>(a) / static_cast<double>(b); }

// `curve` falls from 1 to 0 as its argument goes from 0 to 1.
Schedule decay(int64_t total, DecayOptions options, double (*curve)(double)) {
  require(options.warmup >= 0 && options.warmup <= total, "schedule: a warm-up of {} steps does not fit in {}",
          options.warmup, total);
  return [=](int64_t step) {
    if (step < options.warmup) return ratio(step + 1, options.warmup);
    if (step >= total) return options.final;
    return std::lerp(options.final, 1.0, curve(ratio(step - options.warmup, total - options.warmup)));
  };
}

}  // namespace

Schedule linear_decay(int64_t total, DecayOptions options) {
  return decay(total, options, [](double done) { return 1 - done; });
}

Schedule cosine_decay(int64_t total, DecayOptions options) {
  return decay(total, options, [](double done) { return (1 + std::cos(std::numbers::pi * done)) / 2; });
}

Schedule step_decay(int64_t period, double gamma) {
  require(period > 0, "step_decay: the period {} is not positive", period);
  return [=](int64_t step) { return std::pow(gamma, std::floor(ratio(step, period))); };
}

Schedule inverse_sqrt_decay(int64_t warmup) {
  require(warmup > 0, "inverse_sqrt_decay: the warm-up {} is not positive", warmup);
  return [=](int64_t step) { return std::min(ratio(step + 1, warmup), std::sqrt(ratio(warmup, step + 1))); };
}

}  // namespace heddle::optim
