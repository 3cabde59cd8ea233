// Loops over one dense row, for the fused kinds that normalise rows.
#pragma once

#include <cstdint>

namespace heddle::cpu {

using std::int64_t;

// log softmax(x) = (x - max) - log_sum. Adding the two first would lose the digits of log_sum beside a large max.
struct SoftmaxStats {
  float max, log_sum;
};

struct NormStats {
  float mean, inverse_std;
};

constexpr int64_t kStrip = 512;

struct RowLoops {
  void (*fill)(float* y, int64_t size, float value);
  float (*sum)(const float* x, int64_t size);
  SoftmaxStats (*softmax_stats)(const float* x, int64_t size);
  void (*softmax)(const float* x, int64_t size, bool log, float* y);
  // The same down each of at most kStrip columns.
  void (*softmax_down)(const float* x, int64_t rows, int64_t columns, int64_t pitch, bool log, float* y);
  void (*softmax_gradient)(const float* y, const float* dy, int64_t size, bool log, float* dx);
  // y = softmax(x) scale + shift.
  void (*scaled_softmax)(const float* x, int64_t size, SoftmaxStats stats, float scale, float shift, float* y);

  NormStats (*layer_norm)(const float* x, const float* weight, const float* bias, int64_t size, float eps, float* y);
  // Adds to dweight and dbias.
  void (*layer_norm_gradient)(const float* x, const float* weight, const float* dy, int64_t size, NormStats stats,
                              float* dx, float* dweight, float* dbias);
};

const RowLoops& row_loops();

}  // namespace heddle::cpu
