// Spreads a plan over a few branches that may run side by side, so that a weight's gradient, say, need not hold up
// the chain of gradients that flows back through the layers.
#pragma once

#include <heddle/backends/plan/plan.h>

namespace heddle::plan {

// Launches that a backend runs as one.
struct Work {
  std::span<const Launch* const> launches;
  bool can_fault;
};

struct Placement {
  int branch = 0;
  std::vector<int> waits_for;  // work on other branches
  bool awaited = false;
};

// Work follows whatever wrote or read the same memory before it, and an assign follows every earlier check.
std::vector<Placement> schedule(const Plan& plan, std::span<const Work> work, int branches);

}  // namespace heddle::plan
