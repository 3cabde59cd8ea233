// Runs a chain of f32 instructions on a few vectors at a time. Each instruction leaves its result in the processor's
// registers for the next, so a chain touches memory about as seldom, and as evenly, as a compiled loop would.
#pragma once

#include <heddle/backends/cpu/simd/instructions.h>

#include <span>

namespace heddle::cpu {

// The most elements that a chain holds at once.
constexpr int kHeld = 8 * kBlock;

// One instruction. Values are numbers that index the sources, and -1 is none.
struct Link {
  Op op = Op::input;                  // which does nothing
  int held = 0;                       // the operand that is in registers,
  int load = -1;                      // after it is loaded from here
  std::array<int, 2> others{-1, -1};  // the other operands, in order
  int store = -1;
  int prefetch = -1;
};

struct ChainLoops {
  // It touches nothing past `size`, except that a source with a mask of 0 has room for kHeld elements.
  void (*run)(std::span<const Link> chain, const Source* sources, int64_t size, int64_t prefetch_ahead);
  // Writes kHeld copies.
  void (*fill)(float* block, float value);
};

const ChainLoops& chain_loops();

constexpr bool can_chain(Op op) {
  return op >= Op::neg && op <= Op::where && op != Op::floor_div && op != Op::mod && op != Op::uniform &&
         op != Op::check;
}

}  // namespace heddle::cpu
