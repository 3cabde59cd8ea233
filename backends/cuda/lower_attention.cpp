// Tiled attention, with the user's score rule compiled into it.
#include <heddle/backends/cuda/generate.h>
#include <heddle/backends/cuda/lower.h>
#include <heddle/tensor/check.h>

namespace heddle::cuda {
namespace {

// The same elements, in the order of memory.
Operand flat(Operand operand) {
  operand.layout = Layout::dense(operand.shape().numel());
  return operand;
}

}  // namespace

void lower(const kind::Attention& attention, const Launch& launch, Task& task) {
  const auto& in = launch.inputs;
  const auto& out = launch.outputs;
  const Shape& q = in[0].shape();
  const Shape& k = in[1].shape();
  Arguments arguments(task);
  const auto heads = [&](const Operand& x) {
    return message("heads({})", arguments.list(x, x.layout.strides[0], x.layout.strides[1], x.layout.strides[2]));
  };
  const auto extra = [&](bool given, int at) { return given ? arguments.pointer(in[at]) : "nullptr"; };
  const auto scalar = [&](int slot, DType dtype) { return arguments.scalar(launch.first_scalar + slot, dtype); };
  const bool listed = attention.listed_heads > 0;
  const std::string problem =
      arguments.list(q[1], k[1], q[2], k[2], attention.listed_heads, extra(attention.bounds, attention.bounds_at()),
                     extra(listed, attention.tiles_at()), extra(listed, attention.tiles_at() + 1),
                     scalar(0, DType::f64), scalar(1, DType::i64), scalar(2, DType::f64), scalar(3, DType::i64));
  const std::string start = message("<{}, {}, {}, {}, {}, Score>(p, {{{}}}, {}", math_for(in[0].dtype, attention.tf32),
                                    q[3], in[2].shape()[3], attention.causal, attention.dropout, problem,
                                    arguments.list(heads(in[0]), heads(in[1]), heads(in[2])));
  const std::string score = generate_score(attention, launch, arguments);
  if (attention.pass == kind::Pass::forward) {
    const std::string call = message("attend{}, {});", start, arguments.list(heads(out[0]), out[1]));
    task.add_kernel("attention.cuh", call, std::move(arguments),
                    {q[0] * q[1] * ceil_div(q[2], kTileRows), kTileThreads}, score);
    return;
  }

  // dq and the tables' gradients are summed with atomics, in f32.
  Operand dq = out[0].dtype == DType::f32 ? out[0] : task.scratch(q, DType::f32);
  dq.layout = out[0].layout;
  add_zeros(task, flat(dq));
  for (const Operand& table : std::span(out).subspan(3)) add_zeros(task, flat(table));
  const std::string call = message("attend_backward{}, {});", start,
                                   arguments.list(heads(in[3]), in[4], in[5], heads(dq), heads(out[1]), heads(out[2])));
  task.add_kernel("attention.cuh", call, std::move(arguments), {k[0] * k[1] * ceil_div(k[2], kTileRows), kTileThreads},
                  score);
  if (dq.dtype != out[0].dtype) add_copy(task, flat(out[0]), flat(dq));
}

}  // namespace heddle::cuda
