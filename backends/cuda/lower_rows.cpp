// Softmax, cross-entropy and layer norm.
#include <heddle/backends/cuda/lower.h>
#include <heddle/tensor/check.h>

namespace heddle::cuda {
namespace {

using kind::Pass;

// The rows of a launch's first input, and the threads that take each.
struct Rows {
  explicit Rows(const Launch& launch)
      : width(launch.inputs[0].shape().back()), count(launch.inputs[0].shape().numel() / width) {
    if (width > 512) team = width > 4096 ? 1024 : 256;
  }

  // `options` are the function's template arguments after the team.
  void add(Task& task, const char* function, const std::string& options, const std::string& list,
           Arguments& arguments) const {
    const int threads = std::max(team, 128);
    task.add_kernel("rows.cuh", message("{}<{}{}>({});", function, team, options, list), std::move(arguments),
                    {ceil_div(count * team, threads), threads});
  }

  int64_t width, count;
  int team = 32;
};

std::string flag(bool value) { return value ? ", true" : ", false"; }

}  // namespace

void lower(const kind::Softmax& softmax, const Launch& launch, Task& task) {
  const Rows rows(launch);
  const bool forward = softmax.pass == Pass::forward;
  Arguments arguments(task);
  const std::string inputs =
      forward ? arguments.list(launch.inputs[0]) : arguments.list(launch.inputs[0], launch.inputs[1]);
  rows.add(task, forward ? "softmax" : "softmax_gradient", flag(softmax.log),
           arguments.list(inputs, launch.outputs[0], rows.count, rows.width), arguments);
}

void lower(const kind::CrossEntropy& loss, const Launch& launch, Task& task) {
  const Rows rows(launch);
  const auto& in = launch.inputs;
  const auto& out = launch.outputs;
  Arguments arguments(task);
  const std::string smoothing = arguments.scalar(launch.first_scalar, DType::f64);
  if (loss.pass != Pass::forward) {
    const std::string list = arguments.list(arguments.checks(), in[0], in[1], in[2], in[3], in[4], out[0], rows.count,
                                            rows.width, loss.ignore_index, loss.summed, smoothing);
    return rows.add(task, "class_loss_gradient", flag(loss.logits), list, arguments);
  }
  const Operand losses = loss.summed ? task.scratch(rows.count, DType::f32) : out[0];
  const std::string list = arguments.list(arguments.checks(), in[0], in[1], losses, out[1], rows.count, rows.width,
                                          loss.ignore_index, smoothing);
  rows.add(task, "class_losses", flag(loss.logits), list, arguments);

  Arguments total(task);
  const std::string call =
      message("total_loss<{}>({});", kThreads,
              total.list(losses, in[1], out[0], out[2], rows.count, loss.ignore_index, loss.summed, loss.average));
  task.add_kernel("rows.cuh", call, std::move(total), {1});
}

void lower(const kind::LayerNorm& norm, const Launch& launch, Task& task) {
  const Rows rows(launch);
  const auto& in = launch.inputs;
  const auto& out = launch.outputs;
  Arguments arguments(task);
  if (norm.pass == Pass::forward) {
    const std::string eps = arguments.scalar(launch.first_scalar, DType::f64);
    return rows.add(task, "layer_norm", "",
                    arguments.list(in[0], in[1], in[2], out[0], out[1], rows.count, rows.width, eps), arguments);
  }
  rows.add(task, "layer_norm_gradient", "", arguments.list(in[0], in[1], in[2], in[3], out[0], rows.count, rows.width),
           arguments);

  // The weights' gradients are sums down the columns. Bands of rows are summed here, and the bands by a reduction.
  const int64_t strips = ceil_div(rows.width, 128);
  const int64_t bands = std::clamp<int64_t>(4 * task.gpu.driver->processors() / strips, ceil_div(rows.count, 1024),
                                            ceil_div(rows.count, 8));
  const std::array partial{task.scratch({bands, rows.width}, DType::f32),
                           task.scratch({bands, rows.width}, DType::f32)};
  Arguments sums(task);
  const std::string call = message("layer_norm_band_sums({});", sums.list(in[0], in[2], in[3], partial[0], partial[1],
                                                                          rows.count, rows.width, bands));
  task.add_kernel("rows.cuh", call, std::move(sums), {bands * strips, 128});
  const kind::Reduce sum{kind::Reduce::Fold::sum, 1, bands, rows.width};
  for (const int i : {0, 1}) {
    lower(sum,
          {.kind = sum, .program = conversion(DType::f32, DType::f32), .inputs = {partial[i]}, .outputs = {out[1 + i]}},
          task);
  }
}

}  // namespace heddle::cuda
