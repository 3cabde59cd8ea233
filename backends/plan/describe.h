// Launches and plans as text, for HEDDLE_PRINT_PLANS=1 and for the profile.
#pragma once

#include <heddle/backends/plan/plan.h>

namespace heddle::plan {

const char* kind_name(const Launch& launch);

// Whether each new plan goes to standard error.
bool prints_plans();
// The batch as it was recorded, its plan's kernels, and where the plan's buffers lie.
std::string describe(const Batch& batch, const Plan& plan);

}  // namespace heddle::plan
