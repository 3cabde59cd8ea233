// Ops are recorded in a queue, one a thread, and run later as a batch. These calls steer it.
#pragma once

#include <cstdint>

namespace heddle {

// Starts everything that this thread has recorded. Reads, optimizer steps and loaders do it for you.
void flush();

// The same, then waits for the results and throws any error in the data.
void synchronize();

// How products and convolutions of f32 tensors are computed.
enum class Precision : std::uint8_t {
  f32,   // exactly
  tf32,  // on a GPU, from operands rounded to 10 bits of fraction
  bf16,  // from operands rounded to bf16, into bf16. Weights, sums, norms, softmax and losses stay f32.
};

// The calling thread's switches.
struct Modes {
  Precision precision = Precision::f32;
  bool record_gradients = true;
  bool immediate = false;   // run each launch as it is made; HEDDLE_IMMEDIATE=1 sets it on every thread
  bool detect_nan = false;  // also throw from the first op that makes a NaN; HEDDLE_DETECT_NAN=1 sets it
  bool parallel = true;     // kernels may use the CPU's thread pool
};
Modes& modes();

// Sets one switch until the end of the scope.
template <auto Switch, auto Default>
class [[nodiscard]] ModeGuard {
 public:
  explicit ModeGuard(decltype(Default) value = Default) : before_(modes().*Switch) { modes().*Switch = value; }
  ModeGuard(const ModeGuard&) = delete;
  ModeGuard& operator=(const ModeGuard&) = delete;
  ~ModeGuard() { modes().*Switch = before_; }

 private:
  decltype(Default) before_;
};

using WithPrecision = ModeGuard<&Modes::precision, Precision::f32>;
using Immediate = ModeGuard<&Modes::immediate, true>;
using DetectNan = ModeGuard<&Modes::detect_nan, true>;

// What this thread's queue has done so far on the device that it used last.
struct PlanStats {
  std::int64_t launches = 0;  // recorded
  std::int64_t kernels = 0;   // run, after dead work is dropped and the rest is fused
  std::int64_t hits = 0;
  std::int64_t graph_runs = 0;  // batches that a GPU ran as one graph
  // Misses, by what set the batch apart from every cached plan.
  std::int64_t new_ops = 0;
  std::int64_t new_shapes = 0;
  std::int64_t new_results = 0;  // the same launches, but other results are held
  // Now.
  std::int64_t plans = 0;
  std::int64_t workspace_bytes = 0;
  std::int64_t batch_bytes = 0;  // that the last batch needed: its part of the workspace, and the tensors that it used

  std::int64_t misses() const { return new_ops + new_shapes + new_results; }
};
PlanStats plan_stats();

}  // namespace heddle
