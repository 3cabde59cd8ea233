// A plan: a batch's launches after the passes below, with a place for each temporary. It knows no device.
//
// In a plan, the operands of a program need not share a shape. Each lists its own elements, in row-major order of its
// own layout, and the program pairs the i-th of each. So fusing across a reshape takes no index arithmetic.
// Output k of a launch with a program is the program's output k; a reduction folds its first and stores the rest.
#pragma once

#include <heddle/tensor/launch.h>

#include <vector>

namespace heddle::plan {

struct Plan {
  std::vector<Launch> launches;  // in an order that respects every dependency
  std::vector<int64_t> places;   // of each temporary buffer in the workspace, in bytes; -1 if it needs none
  int64_t workspace_bytes = 0;
};

Plan make_plan(const Batch& batch);

// The passes.

// Removes launches, and outputs of programs, whose values nobody will see.
void drop_dead_work(std::vector<Launch>& launches, std::span<const Buffer> buffers);
// Moves each elementwise launch, and each f32 product, into the first elementwise launch or reduction that reads it.
void fuse(std::vector<Launch>& launches, std::span<const Buffer> buffers);
// Lets temporaries whose lives do not overlap share memory.
void place_temporaries(Plan& plan, std::span<const Buffer> buffers);

// Whether an operand is the whole of its buffer, in the order of memory. Its offset is then always 0.
bool is_whole(const Operand& operand, std::span<const Buffer> buffers);
// How many of a launch's inputs belong to its kind. Its program reads the rest.
int own_inputs(const Launch& launch);

}  // namespace heddle::plan
