// Runs a launch's program a tile at a time. Each instruction is one precompiled loop over registers that stay in the
// first cache, so a fused chain reads and writes memory once and needs no compiler at run time.
#pragma once

#include <heddle/backends/cpu/simd/instructions.h>
#include <heddle/backends/host.h>

#include <vector>

namespace heddle::cpu {

constexpr int64_t kTile = 512;  // elements

// A program with its loops chosen and its registers given out.
class Interpreter {
  struct Step;
  struct Transfer;

 public:
  // `size` is the number of elements in all. A reduction's output 0 is handed back and not stored.
  Interpreter(const Launch& launch, int64_t size);

  // A rough cost of one element, in simple operations.
  int64_t cost() const { return cost_; }

  // One thread's use of it in one run.
  class Run {
   public:
    // If it goes down a strip of columns, `row` is the length of the whole row.
    Run(const Interpreter& interpreter, const Frame& frame, int64_t row = 1);

    // Computes and stores elements [start, start + size), and returns output 0 in its register dtype. The size is at
    // most kTile. `product` is the matrix product's part of the tile, and must be readable to the end of a block.
    const void* tile(int64_t start, int64_t size, const float* product = nullptr);
    // The same for any size.
    void span(int64_t start, int64_t size, const float* product = nullptr);

   private:
    void fetch(const Transfer& input, int64_t start, int64_t size);
    void execute(const Step& step, int64_t size);
    void evaluate_each(const Step& step, const Source* operands, int64_t size);
    std::byte* home(int value) const { return memory_ + code_.values_[value].home; }

    const Interpreter& code_;
    const Frame& frame_;
    int64_t ahead_;  // how far on the elements that it prefetches are
    std::byte* memory_;
    void** at_;  // where each value is in this tile: its register, or the tensor's own memory
  };

 private:
  struct Value {
    DType dtype;   // of its register
    bool uniform;  // the same for every element, and so computed once a run
    int64_t home = -1;
  };
  struct Step {
    Instruction instruction;  // its operands are values
    int result;
    InstructionLoops::Loop loop;  // without one, the reference computes each element
  };
  struct Transfer {
    const Operand* operand;
    int value;
    int64_t period = 0;     // of an input that repeats a short row, which is then laid out once a run
    bool in_place = false;  // a run of elements that is dense in memory can serve as the register
    int64_t share = 0;      // bytes to prefetch before each step, if it is large and is walked in order
  };

  int translate(Instruction instruction);
  int add_step(const Instruction& instruction, bool uniform);
  void add_output(const Operand& operand, int value, bool alone);
  void assign_registers();

  const Launch& launch_;
  const InstructionLoops& loops_ = instruction_loops();
  int64_t size_;
  std::vector<Value> values_;
  std::vector<Step> setup_, steps_;
  std::vector<Transfer> inputs_, outputs_;
  int product_ = -1;
  int result_ = 0;
  int64_t bytes_ = 0;
  int64_t cost_ = 0;
};

}  // namespace heddle::cpu
