// Tiled attention, with the user's score rule compiled into it, and linear attention.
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

// With `reverse`, the rows run from the last to the first.
std::string heads_of(Arguments& arguments, const Operand& x, bool reverse = false) {
  const Shape& strides = x.layout.strides;
  const Address first(x, reverse ? (x.shape()[2] - 1) * strides[2] : 0);
  return message("heads({})", arguments.list(first, strides[0], strides[1], reverse ? -strides[2] : strides[2]));
}

}  // namespace

void lower(const kind::Attention& attention, const Launch& launch, Task& task) {
  const auto& in = launch.inputs;
  const auto& out = launch.outputs;
  const Shape& q = in[0].shape();
  const Shape& k = in[1].shape();
  Arguments arguments(task);
  const auto heads = [&](const Operand& x) { return heads_of(arguments, x); };
  const auto extra = [&](bool given, int at) { return given ? arguments.pointer(in[at]) : "nullptr"; };
  const auto scalar = [&](int slot, DType dtype) { return arguments.scalar(launch.first_scalar + slot, dtype); };
  const bool listed = attention.listed_heads > 0;
  const std::string problem =
      arguments.list(q[1], k[1], q[2], k[2], attention.listed_samples, attention.listed_heads,
                     extra(attention.bounds, attention.bounds_at()), extra(listed, attention.tiles_at()),
                     extra(listed, attention.tiles_at() + 1), scalar(0, DType::f64), scalar(1, DType::i64),
                     scalar(2, DType::f64), scalar(3, DType::i64));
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

// A sequence is cut into segments until there are enough blocks to fill a GPU.
void lower(const kind::LinearAttention& attention, const Launch& launch, Task& task) {
  constexpr int64_t kEnoughBlocks = 512;
  constexpr int64_t kMostSegments = 32;
  const auto& in = launch.inputs;
  const Shape& q = in[0].shape();
  const int64_t width = in[2].shape()[3];
  const int64_t walks = q[0] * q[1] * ceil_div(width, kTileRows);
  const int64_t wanted = std::min(ceil_div(kEnoughBlocks, walks), kMostSegments);
  const int64_t span = round_up(ceil_div(q[2], wanted), 2 * kTileRows);
  const int64_t segments = ceil_div(q[2], span);
  const Shape states{walks * segments, kTileRows, q[3]};
  const Operand totals = task.scratch(states, DType::f32);
  const Operand& scale = in.back();
  for (const bool outputs : {false, true}) {
    if (!outputs && segments == 1) continue;
    Arguments arguments(task);
    std::string list = arguments.list(q[1], q[2], span, scale.shape()[3]);
    for (const Operand& x : {in[0], in[1], in[2], scale, launch.outputs[0]})
      list += ", " + heads_of(arguments, x, attention.reverse);
    const std::string memory = arguments.list(totals, outputs ? task.scratch(states, DType::f32) : totals);
    const std::string call =
        message("attend_linearly<{}, {}, {}, Scaled({}), {}>({{{}}}, {});", math_for(DType::f32, attention.tf32), q[3],
                width, static_cast<int>(attention.scaled), outputs, list, memory);
    task.add_kernel("linear_attention.cuh", call, std::move(arguments), {walks * segments, kTileThreads});
  }
}

}  // namespace heddle::cuda
