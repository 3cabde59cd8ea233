// A schedule gives the factor on the learning rate from the number of steps already taken.
#pragma once

#include <cstdint>
#include <functional>

namespace heddle::optim {

using Schedule = std::function<double(std::int64_t step)>;

struct DecayOptions {
  std::int64_t warmup = 0;  // steps over which the factor first rises evenly to 1
  double final = 0;         // the factor from step `total` on
};

Schedule linear_decay(std::int64_t total, DecayOptions options = {});
Schedule cosine_decay(std::int64_t total, DecayOptions options = {});
// Multiplies by gamma after every `period` steps. A period of 1 is exponential decay.
Schedule step_decay(std::int64_t period, double gamma = 0.1);
// Rises to 1 over the warm-up, then falls as 1 / sqrt(step), as in Vaswani et al. (2017).
Schedule inverse_sqrt_decay(std::int64_t warmup);

}  // namespace heddle::optim
