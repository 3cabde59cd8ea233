// Writes a launch's program as CUDA source. The text depends on the instructions, the dtypes and each operand's class
// of layout, and on no size, so one compiled kernel serves every length of batch.
#pragma once

#include <heddle/backends/cuda/task.h>

namespace heddle::cuda {

// What passes between a program and the kernel that runs it, in registers.
struct Passing {
  const char* name = "Program";
  int result = -1;  // an output
  bool stores_result = false;
  const Operand* given = nullptr;  // an input
  bool whole_quads = false;        // each has four elements, from a multiple of four
};

// Defines a Program of kernels/map.cuh, and adds what it reads to the arguments.
std::string generate_program(const Launch& launch, Arguments& arguments, const Passing& passing);

// Defines `Score`, as kernels/attention.cuh expects it.
std::string generate_score(const kind::Attention& attention, const Launch& launch, Arguments& arguments);

// Defines `Features`, as kernels/linear_mean.cuh expects it.
std::string generate_features(const Program& program, Arguments& arguments);

// The type in which a kernel computes with a dtype.
std::string value_type(DType dtype);

}  // namespace heddle::cuda
