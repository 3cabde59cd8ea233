// The map kernel: the interpreter, shared out by tiles.
#include <heddle/backends/cpu/interpreter.h>
#include <heddle/backends/cpu/kernels.h>
#include <heddle/backends/cpu/pool.h>
#include <heddle/backends/cpu/simd/product.h>

namespace heddle::cpu {
namespace {

constexpr int64_t kSquare = 64;

// A plain copy that swaps the last two dimensions, as between NCHW and channels-last. Element by element, it would use
// one float of each cache line that it reads.
bool is_transposition(const Launch& launch) {
  if (launch.program->code.size() != 1 || launch.inputs.size() != 1 || launch.outputs.size() != 1) return false;
  const Operand& from = launch.inputs[0];
  const Operand& to = launch.outputs[0];
  const int rank = from.shape().size();
  return from.dtype == DType::f32 && to.dtype == DType::f32 && to.layout.is_contiguous() && rank >= 2 &&
         from.layout.strides[rank - 2] == 1 && std::min(from.shape()[rank - 2], from.shape().back()) >= 8;
}

Kernel transposition(const Launch& launch) {
  const Layout& from = launch.inputs[0].layout;
  const int64_t rows = from.shape[from.shape.size() - 2];
  const int64_t columns = from.shape.back();
  const int64_t bands = ceil_div(rows, kSquare);
  return [=, &launch, &loops = product_loops()](const Frame& frame) {
    parallel_ranges(
        from.shape.numel() / (rows * columns) * bands, tasks_for(from.shape.numel()), [&](int64_t first, int64_t last) {
          for (int64_t band = first; band < last; ++band) {
            const int64_t row = band % bands * kSquare;
            const int64_t start = (band / bands * rows + row) * columns;
            loops.copy({frame.data<float>(launch.inputs[0]) + from.offset_of(start), 1, from.strides.back()},
                       std::min(kSquare, rows - row), columns, frame.data<float>(launch.outputs[0]) + start, columns);
          }
        });
  };
}

}  // namespace

Kernel prepare(const kind::Map& /*map*/, const Launch& launch) {
  if (is_transposition(launch)) return transposition(launch);
  const int64_t size = launch.outputs[0].shape().numel();
  Interpreter interpreter(launch, size);
  const int64_t tasks = tasks_for(size * interpreter.cost() / 4);
  return [interpreter = std::move(interpreter), size, tasks](const Frame& frame) {
    parallel_ranges(ceil_div(size, kTile), tasks, [&](int64_t first, int64_t last) {
      Interpreter::Run(interpreter, frame).span(first * kTile, std::min(last * kTile, size) - first * kTile);
    });
  };
}

}  // namespace heddle::cpu
