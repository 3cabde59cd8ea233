// Runs a launch's program a tile at a time, with no compiler at run time. Neighbouring instructions on f32 are one
// chain, and each other is a precompiled loop. Between them, values wait in registers that stay in the first cache, so
// a fused program reads and writes memory once.
#pragma once

#include <heddle/backends/cpu/simd/chain.h>
#include <heddle/backends/host.h>

#include <vector>

namespace heddle::cpu {

constexpr int64_t kTile = 1024;  // elements

// A program with its loops chosen and its registers given out.
class Interpreter {
  struct Step;
  struct Transfer;

 public:
  // `size` is the number of elements in all. A reduction's output 0 is handed back and not stored.
  Interpreter(const Launch& launch, int64_t size);

  // A rough cost of one element, in simple operations.
  int64_t cost() const { return cost_; }
  // Whether all it does is to hand back dense inputs where they lie.
  bool only_reads() const { return steps_.empty() && outputs_.empty() && longest_ > kTile && row_ == 0; }

  // One thread's use of it in one run.
  class Run {
   public:
    // If it goes down a strip of columns, `row` is the length of the whole row.
    Run(const Interpreter& interpreter, const Frame& frame, int64_t row = 1);

    // Computes and stores elements [start, start + size), and returns output 0 in its register dtype. The size is at
    // most kTile, unless it needs no register. `product` is the matrix product's part of the tile.
    const void* tile(int64_t start, int64_t size, const float* product = nullptr);
    // What a sum must multiply that tile's results by, or null.
    const float* factors() const { return code_.factor_ >= 0 ? static_cast<float*>(at_[code_.factor_].data) : nullptr; }
    // The same as tile, for any size.
    void span(int64_t start, int64_t size, const float* product = nullptr);

   private:
    void fill_block(void* block, DType dtype, Scalar value) const;
    Source find(const Transfer& input, int64_t start, int64_t size);
    void* in_memory(const Transfer& transfer, int64_t start, int64_t size) const;
    void* in_band(const Transfer& input, int64_t start);
    Scalar element(const Operand& operand, int64_t offset) const;
    void fetch(const Transfer& input, int64_t start, int64_t size, void* to) const;
    void execute(const Step& step, int64_t size);
    void evaluate_each(const Step& step, const Source* operands, int64_t size);
    std::byte* home(int value) const { return memory_ + code_.values_[value].home; }

    const Interpreter& code_;
    const Frame& frame_;
    int64_t ahead_;  // how far on the elements that it prefetches are
    std::byte* memory_;
    Source* at_;  // where each value is in this tile: its register, or the tensor's own memory
    int64_t band_start_ = 0, band_end_ = 0;
  };

 private:
  // A step of this op copies its operand into a register of its own, and spreads a uniform one.
  static constexpr Op kCopy = Op::slope;
  static constexpr int64_t kBandRows = 16;

  struct Value {
    DType dtype;           // of its register
    bool uniform;          // the same for every element, and so computed once a run
    bool passing = false;  // only its own chain reads it
    int64_t home = 0;
  };
  struct Step {
    Instruction instruction;  // its operands are values
    int result;
    InstructionLoops::Loop loop = nullptr;  // with neither this nor a chain, the reference computes each element
    std::vector<Link> chain{};
  };
  struct Transfer {
    const Operand* operand;
    int value;
    bool native;            // a run of its elements in memory can serve as the register
    int64_t period = 0;     // of an input that repeats a short row, which is then laid out once a run
    bool banded = false;    // a transposed input, of which a band of rows is turned round at once
    bool in_place = false;  // an output that its step writes straight to memory
  };

  int translate(Instruction instruction);
  int add_step(const Instruction& instruction, bool uniform);
  int add_copy(int value);
  void add_outputs(const std::vector<int>& value_of);
  void leave_product_to_the_sum();
  void drop_unused_numbers();
  void choose_tiles();
  // Whether all it does is to convert one input as it loads it, which can then go straight to the output.
  bool converts() const;
  bool is_link(const Step& step) const;
  void assign_registers();
  std::vector<Step> chained(const std::vector<Step>& steps) const;
  void add_prefetches();

  const Launch& launch_;
  const InstructionLoops& loops_ = instruction_loops();
  const ChainLoops& chains_ = chain_loops();
  int64_t size_;
  std::vector<Value> values_;
  std::vector<Step> setup_, steps_;
  std::vector<Transfer> inputs_, outputs_;
  int product_ = -1;
  int result_ = -1, factor_ = -1;  // of a reduction
  int64_t row_ = 0;                // tiles end where rows of this length do
  int64_t longest_ = kTile;        // tile
  int64_t bytes_ = 0;
  int64_t cost_ = 0;
};

}  // namespace heddle::cpu
