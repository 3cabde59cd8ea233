// The CPU backend: plans whose kernels are Highway loops, shared out over one thread pool.
#pragma once

#include <heddle/backends/host.h>

namespace heddle::cpu {

std::unique_ptr<Backend> make_backend();

}  // namespace heddle::cpu
