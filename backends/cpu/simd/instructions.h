// The loops that the interpreter strings together: one for each instruction, and those that move and fold a tile.
#pragma once

#include <heddle/tensor/kinds.h>
#include <heddle/tensor/layout.h>
#include <heddle/tensor/program.h>

namespace heddle::cpu {

// Instruction loops work in blocks of this many elements, which every vector width divides.
constexpr int kBlock = 16;

// Registers hold f32, i64 or f64. A bool is an f32 that is 0 or 1, so that masks are as wide as what they select.
constexpr DType register_dtype(DType dtype) { return dtype == DType::boolean ? DType::f32 : widened(dtype); }

// Element i is at data[i & mask]. A value that is the same everywhere is one block, with a mask of 0.
struct Source {
  const void* data;
  int64_t mask;
};

struct InstructionLoops {
  using Loop = void (*)(void* out, const Source* operands, int64_t size);
  // `dtype` is the instruction's, and `operand` the register dtype of its last operand. Null if there is no such loop.
  Loop (*loop_for)(Op op, DType dtype, DType operand);

  // Move elements [start, start + size) of a layout between memory and a register. A u8 may go into one of f32.
  void (*load)(DType dtype, const void* memory, const Layout& layout, int64_t start, int64_t size, void* out,
               bool to_f32);
  void (*store)(DType dtype, const void* in, const Layout& layout, int64_t start, int64_t size, void* memory);
  // The same for a counting buffer.
  void (*count)(int64_t offset, const Layout& layout, int64_t start, int64_t size, int64_t* out);

  // Sum, max or min: of a run, and down the columns of dense rows into `totals`.
  float (*fold_run)(kind::Reduce::Fold fold, const float* x, int64_t size);
  void (*fold_columns)(kind::Reduce::Fold fold, const float* x, int64_t rows, int64_t width, float* totals);
};

const InstructionLoops& instruction_loops();

}  // namespace heddle::cpu
