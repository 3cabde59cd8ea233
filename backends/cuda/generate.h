// Writes a launch's program as CUDA source. The text depends on the instructions, the dtypes and each operand's class
// of layout, and on no size, so one compiled kernel serves every length of batch.
#pragma once

#include <heddle/backends/cuda/task.h>

namespace heddle::cuda {

// Defines `Program`, as kernels/map.cuh and kernels/reduce.cuh expect it, and adds what it reads to the arguments.
std::string generate_program(const Launch& launch, Arguments& arguments);

// Defines `Score`, as kernels/attention.cuh expects it.
std::string generate_score(const kind::Attention& attention, const Launch& launch, Arguments& arguments);

// The type in which a kernel computes with a dtype.
std::string value_type(DType dtype);

}  // namespace heddle::cuda
