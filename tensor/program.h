// Program: the short list of scalar instructions that an Expr becomes. Backends run one for each element.
#pragma once

#include <heddle/tensor/dtype.h>

#include <array>
#include <cstdint>
#include <vector>

namespace heddle {

enum class Op : std::uint8_t {
  // No operands.
  input,     // this element of input number `slot`
  scalar,    // host number `slot`
  constant,  // `literal`
  product,   // this element of a matrix product, in a program that a plan fused into it
  // One.
  lookup,  // element a of the whole of input `slot`, which is dense
  cast,
  neg,
  abs,
  floor,
  ceil,
  round,
  sqrt,
  exp,
  expm1,
  log,
  log1p,
  sin,
  cos,
  tanh,
  sigmoid,
  erf,
  // Two.
  add,
  sub,
  mul,
  div,
  floor_div,
  mod,
  pow,
  min,
  max,
  less,
  less_equal,
  equal,
  uniform,  // a random f32 in [0, 1), from the key a and the counter b
  check,    // a, and an error in the data unless b
  // Three.
  fma,    // a * b + c
  where,  // a ? b : c
  slope,  // a, whose derivative with respect to b is c; `lowered` removes it
};

constexpr int operand_count(Op op) {
  if (op < Op::lookup) return 0;
  if (op < Op::add) return 1;
  return op < Op::fma ? 2 : 3;
}

// Arithmetic is done in widened(dtype). Only a cast, or storing an output, rounds to a narrow dtype.
struct Instruction {
  Op op = Op::constant;
  DType dtype = DType::f32;
  std::array<int, 3> operands{};  // earlier instructions
  int slot = 0;
  Scalar literal;
  const char* complaint = nullptr;  // of a check: a message with {} for the value

  bool operator==(const Instruction&) const = default;
};

struct Program {
  std::vector<Instruction> code;
  std::vector<int> outputs;  // instructions

  int append(const Instruction& instruction);
  // Whether running it may report an error in the data.
  bool can_fault() const;
  // Whether input `slot` is a table for lookups, and so not broadcast.
  bool is_table(int slot) const;
  // Whether it reads input `slot` element by element.
  bool reads_element(int slot) const;

  // Without repeated and unused instructions.
  Program simplified() const;
  // The same, and without slopes, which only differentiation needs.
  Program lowered() const;

  bool operator==(const Program&) const = default;
};

}  // namespace heddle
