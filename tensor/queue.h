// Ops are recorded in a queue, one a thread, and run later as a batch. These calls steer it.
#pragma once

#include <cstdint>

namespace heddle {

// Starts everything that this thread has recorded. Reads, optimizer steps and loaders do it for you.
void flush();

// The same, then waits for the results and throws any error in the data.
void synchronize();

// The calling thread's switches.
struct Modes {
  bool record_gradients = true;
  bool immediate = false;   // run each launch as it is made; HEDDLE_IMMEDIATE=1 sets it on every thread
  bool detect_nan = false;  // also throw from the first op that makes a NaN; HEDDLE_DETECT_NAN=1 sets it
  bool parallel = true;     // kernels may use the CPU's thread pool
};
Modes& modes();

// Sets one switch until the end of the scope.
template <bool Modes::*Switch, bool Default>
class [[nodiscard]] ModeGuard {
 public:
  explicit ModeGuard(bool value = Default) : before_(modes().*Switch) { modes().*Switch = value; }
  ModeGuard(const ModeGuard&) = delete;
  ModeGuard& operator=(const ModeGuard&) = delete;
  ~ModeGuard() { modes().*Switch = before_; }

 private:
  bool before_;
};

using Immediate = ModeGuard<&Modes::immediate, true>;
using DetectNan = ModeGuard<&Modes::detect_nan, true>;

// What this thread's queue has done so far.
struct PlanStats {
  std::int64_t launches = 0;  // recorded
  std::int64_t kernels = 0;   // run, after dead work is dropped and the rest is fused
  std::int64_t hits = 0;
  // Misses, by what set the batch apart from every cached plan.
  std::int64_t new_ops = 0;
  std::int64_t new_shapes = 0;
  std::int64_t new_results = 0;  // the same launches, but other results are held
  // Now.
  std::int64_t plans = 0;
  std::int64_t workspace_bytes = 0;

  std::int64_t misses() const { return new_ops + new_shapes + new_results; }
};
PlanStats plan_stats();

}  // namespace heddle
