// An optimizer's many small launches, for a device that can run several as one kernel and beside other work.
#pragma once

#include <heddle/backends/plan/plan.h>

namespace heddle::plan {

// How many launches from the first are assigns of which none touches what another writes.
size_t independent_updates(std::span<const Launch> launches);

// Such launches of the plan, in waves that shrink, by when their gradients are ready. So most need not wait for the
// end of the backward pass.
std::vector<std::vector<const Launch*>> waves_of(std::span<const Launch> updates, const Plan& plan);

}  // namespace heddle::plan
