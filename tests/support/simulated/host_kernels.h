// Compiles CUDA kernels for the host against shim.cuh, and runs them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace heddle::test {

struct HostKernel {
  void (*entry)(const void* parameters);
  long threads;
  long parameter_bytes;
};

// One run of the compiler for all of them, whose result is kept in the build folder.
std::vector<HostKernel*> compile_for_host(std::span<const std::string> sources);

// Odd blocks run their threads from the last to the first, so that a missing barrier shows. Not thread-safe.
void run_on_host(const HostKernel& kernel, std::int64_t blocks, std::int64_t shared_bytes, const void* parameters);

}  // namespace heddle::test
