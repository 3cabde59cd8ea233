// Turns a program into steps, and runs them.
#include <heddle/backends/cpu/interpreter.h>
#include <heddle/backends/cpu/pool.h>
#include <heddle/backends/reference/reference.h>

#include <cstring>
#include <map>
#include <utility>

namespace heddle::cpu {
namespace {

constexpr int64_t kLine = 64;               // bytes
constexpr int64_t kBeyondCache = 64 << 10;  // elements

// A step of this op copies its operand into a register of its own, and spreads a uniform one.
constexpr Op kCopy = Op::slope;

bool is_native(const Operand& operand) {
  return operand.buffer != Operand::kCounting && operand.dtype == register_dtype(operand.dtype) &&
         operand.layout.strides.back() == 1;
}

// Whether elements [start, start + size) are one run of the last dimension.
bool is_one_run(const Layout& layout, int64_t start, int64_t size) {
  const int64_t length = layout.shape.back();
  return (layout.shape.size() == 1 ? start : start % length) + size <= length;
}

// Only the first and last steps of a tile touch memory, so the processor's own prefetching stalls between them. This
// asks for the lines of a later tile, a share of them before each step.
class Lookahead {
 public:
  void follow(const std::byte* tile, int64_t bytes, int64_t share) {
    if (count_ < std::ssize(streams_)) streams_[count_++] = {tile, bytes, share};
  }
  void ask_for_a_share() {
    for (auto& [first, left, share] : std::span(streams_).first(count_)) {
      const std::byte* line = first;
      for (const std::byte* end = line + std::min(left, share); line < end; line += kLine) __builtin_prefetch(line);
      left -= line - std::exchange(first, line);
    }
  }

 private:
  struct Stream {
    const std::byte* first;
    int64_t left, share;  // bytes
  };

  std::array<Stream, 8> streams_;
  int count_ = 0;
};

// Whether a program only ever converts this input to f32.
bool is_read_as_f32(const Program& program, int place) {
  const auto reads_otherwise = [&](const Instruction& other) {
    const auto* end = other.operands.begin() + operand_count(other.op);
    return std::find(other.operands.begin(), end, place) != end && (other.op != Op::cast || other.dtype != DType::f32);
  };
  return std::none_of(program.code.begin(), program.code.end(), reads_otherwise) &&
         std::count(program.outputs.begin(), program.outputs.end(), place) == 0;
}

// Repeats the first `have` bytes until there are `want`.
void repeat(std::byte* data, int64_t have, int64_t want) {
  for (; have < want; have *= 2) std::memcpy(data + have, data, std::min(have, want - have));
}

void fill_block(void* block, DType dtype, Scalar value) {
  if (dtype == DType::f32)
    std::fill_n(static_cast<float*>(block), kBlock, static_cast<float>(value.real()));
  else if (dtype == DType::f64)
    std::fill_n(static_cast<double*>(block), kBlock, value.real());
  else
    std::fill_n(static_cast<int64_t*>(block), kBlock, value.integer());
}

}  // namespace

Interpreter::Interpreter(const Launch& launch, int64_t size) : launch_(launch), size_(size) {
  const Program& program = *launch.program;
  std::vector<int> value_of;
  for (Instruction instruction : program.code) {
    for (int k = 0; k < operand_count(instruction.op); ++k) instruction.operands[k] = value_of[instruction.operands[k]];
    // Pixels go straight into floats, and not by way of a register that is eight times their width.
    if (instruction.op == Op::input && instruction.dtype == DType::u8 &&
        is_read_as_f32(program, static_cast<int>(value_of.size())))
      instruction.dtype = DType::f32;
    value_of.push_back(translate(instruction));
  }
  const bool folded = std::holds_alternative<kind::Reduce>(launch.kind);
  result_ = value_of[program.outputs[0]];
  if (folded && (values_[result_].uniform || launch.outputs.size() > 1)) {
    const bool computed = !steps_.empty() && steps_.back().result == result_;
    if (!computed) result_ = add_step({.op = kCopy, .dtype = values_[result_].dtype, .operands = {result_}}, false);
  }
  for (size_t k = folded ? 1 : 0; k < launch.outputs.size(); ++k) {
    add_output(launch.outputs[k], value_of[program.outputs[k]], launch.outputs.size() == 1);
  }
  assign_registers();
  for (auto* transfers : {&inputs_, &outputs_}) {
    for (Transfer& transfer : *transfers) {
      const Operand& operand = *transfer.operand;
      if (size >= kBeyondCache && operand.buffer != Operand::kCounting && operand.layout.strides.back() == 1 &&
          !operand.layout.is_broadcast())
        transfer.share = ceil_div(kTile * size_of(operand.dtype), std::ssize(steps_) + 1);
    }
  }
  cost_ += std::ssize(inputs_) + std::ssize(outputs_);
}

int Interpreter::translate(Instruction instruction) {
  const Op op = instruction.op;
  const DType dtype = register_dtype(instruction.dtype);
  const int first = instruction.operands[0];
  const int next = static_cast<int>(values_.size());
  if (op == Op::product) {
    values_.push_back({dtype, false});
    return product_ = next;
  }
  if (op == Op::input) {
    const Operand& operand = launch_.inputs[instruction.slot];
    const auto& [shape, strides] = operand.layout;
    if (shape.size() == 1 && (strides[0] == 0 || shape[0] == 1)) return add_step(instruction, true);
    const int64_t row = shape.slice(1, shape.size()).numel();
    values_.push_back({dtype, false});
    inputs_.push_back({&operand, next, strides[0] == 0 && row <= kTile ? row : 0, is_native(operand)});
    return next;
  }
  if (op == Op::cast && instruction.dtype == values_[first].dtype) return first;  // widening changes no register

  bool uniform = true;
  for (int k = 0; k < operand_count(op); ++k) uniform = uniform && values_[instruction.operands[k]].uniform;
  const int value = add_step(instruction, uniform);
  return op == Op::check ? first : value;
}

int Interpreter::add_step(const Instruction& instruction, bool uniform) {
  const Op op = instruction.op;
  const int value = static_cast<int>(values_.size());
  const int last = op == kCopy ? 0 : operand_count(op) - 1;
  const auto loop = last < 0 || op == kCopy
                        ? nullptr
                        : loops_.loop_for(op, instruction.dtype, values_[instruction.operands[last]].dtype);
  values_.push_back({register_dtype(instruction.dtype), uniform});
  (uniform ? setup_ : steps_).push_back({instruction, value, loop});
  if (op == kCopy) steps_.back().instruction.operands.fill(instruction.operands[0]);
  const bool slow = (op >= Op::sqrt && op <= Op::erf) || op == Op::pow || op == Op::uniform;
  if (!uniform) cost_ += loop == nullptr && op != kCopy ? 50 : (slow ? 4 : 1);
  return value;
}

void Interpreter::add_output(const Operand& operand, int value, bool alone) {
  const auto writes = [&](const Step& step) { return step.result == value; };
  const auto same = [&](const Transfer& other) { return other.value == value; };
  // An input that is passed straight on may be overwritten by another output before its own turn comes.
  const bool computed = std::any_of(steps_.begin(), steps_.end(), writes);
  if (values_[value].uniform || (!computed && !alone) || std::any_of(outputs_.begin(), outputs_.end(), same)) {
    value = add_step({.op = kCopy, .dtype = values_[value].dtype, .operands = {value}}, false);
  }
  outputs_.push_back({&operand, value});
}

void Interpreter::assign_registers() {
  constexpr int kForever = INT32_MAX;
  std::vector<int> last_read(values_.size(), -1);
  for (int i = 0; i < std::ssize(steps_); ++i) {
    const Instruction& instruction = steps_[i].instruction;
    for (int k = 0; k < operand_count(instruction.op); ++k) last_read[instruction.operands[k]] = i;
  }
  // An output may share memory with an input, so it goes straight there only once every input has been read.
  int inputs_done = 0;
  for (const Transfer& input : inputs_) inputs_done = std::max(inputs_done, last_read[input.value]);
  for (Transfer& output : outputs_) {
    const auto writes = [&](const Step& step) { return step.result == output.value; };
    output.in_place = is_native(*output.operand) && std::any_of(steps_.begin() + inputs_done, steps_.end(), writes);
    last_read[output.value] = kForever;
  }
  last_read[result_] = kForever;

  // The odd line between registers keeps them out of each other's cache sets.
  bytes_ = round_up(std::ssize(values_) * 8, kLine);
  const auto reserve = [&](int value, int64_t elements) {
    values_[value].home = std::exchange(bytes_, bytes_ + round_up(elements * size_of(values_[value].dtype), kLine));
  };
  for (const Step& step : setup_) reserve(step.result, kBlock);
  for (const Transfer& input : inputs_) reserve(input.value, kTile + kBlock + input.period);
  std::multimap<int64_t, int64_t> spare;  // registers by the size of their elements
  std::vector<char> temporary(values_.size());
  for (int i = 0; i < std::ssize(steps_); ++i) {
    const Step& step = steps_[i];
    for (int k = 0; k < operand_count(step.instruction.op); ++k) {
      const int operand = step.instruction.operands[k];
      if (last_read[operand] == i && std::exchange(temporary[operand], 0) != 0)
        spare.emplace(size_of(values_[operand].dtype), values_[operand].home);
    }
    if (const auto free = spare.find(size_of(values_[step.result].dtype)); free != spare.end()) {
      values_[step.result].home = spare.extract(free).mapped();
    } else {
      reserve(step.result, kTile + kBlock);
    }
    temporary[step.result] = 1;
  }
}

Interpreter::Run::Run(const Interpreter& interpreter, const Frame& frame, int64_t row)
    : code_(interpreter),
      frame_(frame),
      ahead_(round_up(4 * kTile, row)),
      memory_(scratch<std::byte>(Scratch::registers, code_.bytes_)),
      at_(reinterpret_cast<void**>(memory_)) {
  for (int value = 0; value < std::ssize(code_.values_); ++value) at_[value] = home(value);
  for (const Step& step : code_.setup_) {
    const Instruction& instruction = step.instruction;
    const DType dtype = code_.values_[step.result].dtype;
    if (instruction.op == Op::input) {
      const Operand& operand = code_.launch_.inputs[instruction.slot];
      const bool counts = operand.buffer == Operand::kCounting;
      fill_block(at_[step.result], dtype,
                 counts ? frame.offsets[operand.offset] : Scalar::load(frame.data(operand), operand.dtype, 0));
    } else if (operand_count(instruction.op) == 0) {
      fill_block(at_[step.result], dtype,
                 instruction.op == Op::scalar ? frame.scalar(code_.launch_, instruction.slot) : instruction.literal);
    } else {
      execute(step, 1);
      if (step.loop == nullptr) fill_block(at_[step.result], dtype, Scalar::load(at_[step.result], dtype, 0));
    }
  }
  for (const Transfer& input : code_.inputs_) {
    if (input.period == 0) continue;
    const int64_t width = size_of(code_.values_[input.value].dtype);
    fetch(input, 0, input.period);
    repeat(home(input.value), input.period * width, std::min(code_.size_, kTile + input.period) * width);
  }
}

void Interpreter::Run::fetch(const Transfer& input, int64_t start, int64_t size) {
  const Operand& operand = *input.operand;
  void* to = at_[input.value] = home(input.value);
  if (operand.buffer == Operand::kCounting) {
    code_.loops_.count(frame_.offsets[operand.offset], operand.layout, start, size, static_cast<int64_t*>(to));
  } else {
    const bool to_f32 = code_.values_[input.value].dtype == DType::f32;
    code_.loops_.load(operand.dtype, frame_.data(operand), operand.layout, start, size, to, to_f32);
  }
}

const void* Interpreter::Run::tile(int64_t start, int64_t size, const float* product) {
  // Loops run to the end of a block, so if anything is stored, a ragged tile goes through registers and leaves its
  // neighbours alone.
  const int64_t touched = code_.steps_.empty() ? size : round_up(size, kBlock);
  const bool harmless = touched == size || code_.outputs_.empty();
  Lookahead ahead;
  const auto own_memory = [&](const Transfer& transfer) -> void* {
    const Operand& operand = *transfer.operand;
    const bool usable = transfer.in_place && harmless && is_one_run(operand.layout, start, touched);
    if (!usable && transfer.share == 0) return nullptr;
    const int64_t width = size_of(operand.dtype);
    std::byte* memory =
        frame_.data(operand) + (operand.layout.shape.size() == 1 ? start : operand.layout.offset_of(start)) * width;
    if (transfer.share > 0) ahead.follow(memory + ahead_ * width, size * width, transfer.share);
    return usable ? memory : nullptr;
  };
  if (code_.product_ >= 0) at_[code_.product_] = const_cast<float*>(product);
  for (const Transfer& input : code_.inputs_) {
    if (input.period > 0)
      at_[input.value] = home(input.value) + start % input.period * size_of(code_.values_[input.value].dtype);
    else if (void* memory = own_memory(input))
      at_[input.value] = memory;
    else
      fetch(input, start, size);
  }
  for (const Transfer& output : code_.outputs_) {
    if (void* memory = own_memory(output))
      at_[output.value] = memory;
    else if (output.in_place)
      at_[output.value] = home(output.value);
  }
  for (const Step& step : code_.steps_) {
    ahead.ask_for_a_share();
    execute(step, size);
  }
  ahead.ask_for_a_share();
  for (const Transfer& output : code_.outputs_) {
    if (output.in_place && at_[output.value] != home(output.value)) continue;
    const Operand& operand = *output.operand;
    code_.loops_.store(operand.dtype, at_[output.value], operand.layout, start, size, frame_.data(operand));
  }
  return at_[code_.result_];
}

void Interpreter::Run::span(int64_t start, int64_t size, const float* product) {
  for (int64_t done = 0; done < size; done += kTile) {
    tile(start + done, std::min(kTile, size - done), product != nullptr ? product + done : nullptr);
  }
}

void Interpreter::Run::execute(const Step& step, int64_t size) {
  std::array<Source, 3> operands;
  for (int k = 0; k < 3; ++k) {
    const int value = step.instruction.operands[k];
    operands[k] = {at_[value], code_.values_[value].uniform ? 0 : -1};
  }
  if (step.loop != nullptr) return step.loop(at_[step.result], operands.data(), round_up(size, kBlock));
  if (step.instruction.op != kCopy) return evaluate_each(step, operands.data(), size);

  auto* out = static_cast<std::byte*>(at_[step.result]);
  const int64_t width = size_of(code_.values_[step.result].dtype);
  const int64_t copied = operands[0].mask == 0 ? std::min<int64_t>(size, kBlock) : size;
  std::memmove(out, operands[0].data, copied * width);
  repeat(out, copied * width, size * width);
}

void Interpreter::Run::evaluate_each(const Step& step, const Source* operands, int64_t size) {
  const Instruction& instruction = step.instruction;
  const Launch& launch = code_.launch_;
  const auto operand = [&](int k, int64_t i) {
    if (k >= operand_count(instruction.op)) return Scalar();
    return Scalar::load(operands[k].data, code_.values_[instruction.operands[k]].dtype, i & operands[k].mask);
  };
  const auto look_up = [&]<class T>(T* out) {
    const Operand& table = launch.inputs[instruction.slot];
    const T* values = frame_.data<T>(table);
    const auto* index = static_cast<const int64_t*>(operands[0].data);
    const int64_t limit = table.shape().numel();
    for (int64_t i = 0, mask = operands[0].mask; i < size; ++i)
      out[i] = values[frame_.checked_index(launch, index[i & mask], limit)];
  };
  if (instruction.op == Op::lookup) {
    const DType dtype = launch.inputs[instruction.slot].dtype;
    if (dtype == DType::f32) return look_up(static_cast<float*>(at_[step.result]));
    if (dtype == DType::i64) return look_up(static_cast<int64_t*>(at_[step.result]));
  }
  for (int64_t i = 0; i < size; ++i) {
    Scalar value;
    if (instruction.op == Op::check) {
      if (static_cast<const float*>(operands[1].data)[i & operands[1].mask] != 0) continue;
      return frame_.report(launch, instruction.complaint, operand(0, i));
    }
    if (instruction.op == Op::lookup) {
      const Operand& table = launch.inputs[instruction.slot];
      value = Scalar::load(frame_.data(table), table.dtype,
                           frame_.checked_index(launch, operand(0, i).integer(), table.shape().numel()));
    } else {
      value = reference::evaluate(instruction, operand(0, i), operand(1, i), operand(2, i));
    }
    value.store(at_[step.result], code_.values_[step.result].dtype, i);
  }
}

}  // namespace heddle::cpu
