// Layer norm, in one kernel with the maps on either side of it.
#include <heddle/backends/cuda/generate.h>
#include <heddle/backends/cuda/lower.h>
#include <heddle/tensor/check.h>

namespace heddle::cuda {

void lower(const kind::LayerNorm& norm, const Launch& launch, Task& task) {
  const bool forward = norm.pass == kind::Pass::forward;
  const auto& in = launch.inputs;
  const auto& out = launch.outputs;
  const Operand& source = in[forward ? 0 : 3];
  const int64_t rows = source.shape()[0];
  const int64_t quads = norm.width > 128 ? 2 : 1;
  const int64_t team = round_up(ceil_div(norm.width, 4 * quads), 32);
  const int64_t teams = ceil_div(forward ? kThreads / 2 : kThreads, team);
  Grid grid{ceil_div(rows, teams), static_cast<int>(teams * team)};
  if (!forward) grid.blocks = std::min<int64_t>(grid.blocks, 6 * task.gpu.driver->processors());

  // Where the plan put no map beside it, a copy stands in.
  const auto copy = [](const Operand& x) {
    return Launch{.program = conversion(x.dtype, x.dtype), .inputs = {x}, .outputs = {x}};
  };
  const bool has_before = task.launches.front() != &launch;
  const bool has_after = task.launches.back() != &launch;
  const Launch before = has_before ? *task.launches.front() : copy(source);
  const Launch after = has_after ? *task.launches.back() : copy(out[0]);
  const auto made = std::find_if(before.outputs.begin(), before.outputs.end(),
                                 [&](const Operand& x) { return x.buffer == source.buffer; });
  const bool whole = norm.width % 4 == 0;
  const bool even = whole && task.is_aligned(in[1]) && task.is_aligned(in[forward ? 2 : 0]);
  Arguments arguments(task);
  std::string programs = generate_program(before, arguments,
                                          {.name = "Before",
                                           .result = static_cast<int>(made - before.outputs.begin()),
                                           .stores_result = has_before && task.is_stored(source),
                                           .whole_quads = whole});
  programs += generate_program(after, arguments, {.name = "After", .given = &out.front(), .whole_quads = whole});

  const std::string start = message("<{}, {}, {}, {}, Before, After>(p", team, quads, teams, even);
  if (forward) {
    const std::string list =
        arguments.list(in[1], in[2], out[1], rows, norm.width, arguments.scalar(launch.first_scalar, DType::f64));
    task.add_kernel("layer_norm.cuh", message("layer_norm{}, {});", start, list), std::move(arguments), grid, programs);
    return;
  }
  const Operand partial = task.scratch({grid.blocks, 2, norm.width}, DType::f32);
  const std::string list = arguments.list(in[0], in[1], in[2], partial, rows, norm.width, grid.blocks);
  task.add_kernel("layer_norm.cuh", message("layer_norm_gradient{}, {});", start, list), std::move(arguments), grid,
                  programs);
  Arguments finish(task);
  const std::string call =
      message("finish_layer_norm_gradient({});", finish.list(partial, out[1], out[2], grid.blocks, norm.width));
  task.add_kernel("layer_norm.cuh", call, std::move(finish), {ceil_div(2 * norm.width, 32), 1024});
}

}  // namespace heddle::cuda
