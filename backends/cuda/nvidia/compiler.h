// Compiles kernels with NVRTC, which needs no GPU, and keeps the results in the user's cache folder.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace heddle::cuda {

// HEDDLE_CACHE, or else "heddle" in XDG_CACHE_HOME or in ~/.cache. Empty if none of those is set.
std::string cache_folder();

struct Compiled {
  std::string image;  // machine code, or PTX if the GPU is newer than this NVRTC
  bool from_cache = false;
};

// `capability` is 80 for compute capability 8.0. The sources are compiled side by side. A cache entry that is
// damaged, or a folder that cannot be written, costs a compilation and nothing else.
std::vector<Compiled> compile_kernels(std::span<const std::string> sources, int capability,
                                      const std::string& folder = cache_folder());

}  // namespace heddle::cuda
