// Softmax and cross-entropy.
#include <heddle/backends/cuda/lower.h>
#include <heddle/tensor/check.h>

namespace heddle::cuda {
namespace {

using kind::Pass;

// The rows of a launch's first input, and the threads that take each.
struct Rows {
  Rows(const Launch& launch, const Task& task)
      : width(launch.inputs[0].shape().back()), count(launch.inputs[0].shape().numel() / width) {
    const auto aligned = [&](const Operand& x) { return task.is_aligned(x); };
    even = width % 4 == 0 && std::all_of(launch.inputs.begin(), launch.inputs.end(), aligned);
    // Large teams wait long at their barriers, so they are for when rows are few.
    if (width > 512) team = width > 4096 && count < 512 ? 1024 : 256;
  }

  // `options` are the function's template arguments after the team.
  void add(Task& task, const char* function, const std::string& options, const std::string& list, Arguments& arguments,
           int64_t more_teams = 0) const {
    const int threads = std::max(team, 128);
    task.add_kernel("rows.cuh", message("{}<{}, {}{}>({});", function, team, even, options, list), std::move(arguments),
                    {ceil_div((count + more_teams) * team, threads), threads});
  }

  int64_t width, count;
  int team = 32;
  bool even;
};

std::string flag(bool value) { return value ? ", true" : ", false"; }

}  // namespace

void lower(const kind::Softmax& softmax, const Launch& launch, Task& task) {
  const Rows rows(launch, task);
  const bool forward = softmax.pass == Pass::forward;
  Arguments arguments(task);
  const std::string inputs =
      forward ? arguments.list(launch.inputs[0]) : arguments.list(launch.inputs[0], launch.inputs[1]);
  rows.add(task, forward ? "softmax" : "softmax_gradient", flag(softmax.log),
           arguments.list(inputs, launch.outputs[0], rows.count, rows.width), arguments);
}

void lower(const kind::CrossEntropy& loss, const Launch& launch, Task& task) {
  const Rows rows(launch, task);
  const auto& in = launch.inputs;
  const auto& out = launch.outputs;
  Arguments arguments(task);
  const std::string smoothing = arguments.scalar(launch.first_scalar, DType::f64);
  if (loss.pass != Pass::forward) {
    const std::string list = arguments.list(in[0], in[1], in[2], in[3], in[4], out[0], arguments.checks(), rows.count,
                                            rows.width, loss.ignore_index, loss.summed, smoothing);
    return rows.add(task, "class_loss_gradient", flag(loss.logits), list, arguments);
  }
  const Operand losses = loss.summed ? task.scratch(rows.count, DType::f32) : out[0];
  const Operand divisor = task.scratch(1, DType::f32);  // a copy, so that the total shares nothing with the gradient
  const std::string list = arguments.list(arguments.checks(), in[0], in[1], losses, out[1], out[2], divisor, rows.count,
                                          rows.width, loss.ignore_index, loss.average, smoothing);
  rows.add(task, "class_losses", flag(loss.logits), list, arguments, 1);
  if (!loss.summed) return;

  Arguments total(task);
  const std::string call = message("total_loss<{}>({});", kThreads, total.list(losses, divisor, out[0], rows.count));
  task.add_kernel("rows.cuh", call, std::move(total), {1});
}

}  // namespace heddle::cuda
