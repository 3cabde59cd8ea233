// The entry point of every test program. HEDDLE_TEST_SIMD=SSE4 (or another of Highway's names) makes the CPU backend
// use that instruction set, and not the best one that the processor has.
#if HEDDLE_CATCH_MAJOR >= 3
#include <catch2/catch_session.hpp>
#else
#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>
#endif

#include <heddle/backends/cuda/cuda.h>
#include <heddle/tensor/error.h>
#include <hwy/targets.h>

#include <cstdlib>
#include <iostream>
#include <string_view>

#include "devices.h"
#include "simulated/simulated_gpu.h"

namespace {

constexpr int kSkipped = 77;  // ctest is told what it means

bool choose_instruction_set(std::string_view name) {
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    if (name != hwy::TargetName(target)) continue;
    hwy::SetSupportedTargetsForTest(target);
    return true;
  }
  std::cerr << "HEDDLE_TEST_SIMD: " << name << " cannot run here. These can:";
  for (const auto target : hwy::SupportedAndGeneratedTargets()) std::cerr << ' ' << hwy::TargetName(target);
  std::cerr << '\n';
  return false;
}

}  // namespace

int main(int argc, char** argv) {
  const char* simd = std::getenv("HEDDLE_TEST_SIMD");
  if (simd != nullptr && !choose_instruction_set(simd)) return kSkipped;
  if (heddle::test::is_simulated()) heddle::cuda::use_driver(0, heddle::test::make_simulated_gpu(1 << 30));
  try {
    heddle::test::devices_under_test();
  } catch (const heddle::Error& error) {
    std::cerr << "skipped: " << error.what() << '\n';
    return heddle::test::device_name() == "cuda" ? kSkipped : EXIT_FAILURE;
  }
  return Catch::Session().run(argc, argv);
}
