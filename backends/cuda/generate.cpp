// One line of C++ for each instruction, inside a loop over a thread's four elements.
#include <heddle/backends/cuda/generate.h>
#include <heddle/tensor/check.h>

namespace heddle::cuda {
namespace {

// Integer sums and products are unsigned, so that they wrap.
const char* formula(Op op, bool real) {
  switch (op) {
    case Op::neg: return real ? "-{0}" : "0 - u64({0})";
    case Op::abs: return real ? "fabs({0})" : "{0} < 0 ? 0 - u64({0}) : u64({0})";
    case Op::floor: return "floor({0})";
    case Op::ceil: return "ceil({0})";
    case Op::round: return "rint({0})";
    case Op::sqrt: return "sqrt({0})";
    case Op::exp: return "exp({0})";
    case Op::expm1: return "expm1({0})";
    case Op::log: return "log({0})";
    case Op::log1p: return "log1p({0})";
    case Op::sin: return "sin({0})";
    case Op::cos: return "cos({0})";
    case Op::tanh: return "tanh({0})";
    case Op::sigmoid: return "1 / (1 + exp(-{0}))";
    case Op::erf: return "erf({0})";
    case Op::add: return real ? "{0} + {1}" : "u64({0}) + {1}";
    case Op::sub: return real ? "{0} - {1}" : "u64({0}) - {1}";
    case Op::mul: return real ? "{0} * {1}" : "u64({0}) * {1}";
    case Op::div: return "{0} / {1}";
    case Op::floor_div: return "floor_quotient({0}, {1})";
    case Op::mod: return "remainder_of({0}, {1})";
    case Op::pow: return real ? "pow({0}, {1})" : "integer_power({0}, {1})";
    case Op::min: return "minimum({0}, {1})";
    case Op::max: return "maximum({0}, {1})";
    case Op::less: return "{0} < {1}";
    case Op::less_equal: return "{0} <= {1}";
    case Op::equal: return "{0} == {1}";
    case Op::uniform: return "uniform_at({0}, {1})";
    case Op::fma: return real ? "fma({0}, {1}, {2})" : "u64({0}) * {1} + {2}";
    case Op::where: return "{0} ? {1} : {2}";
    default: fail("cuda: instruction {} has no formula", static_cast<int>(op));
  }
}

// A double goes as its bits, which serves NaN and infinity too.
std::string literal(Scalar value) {
  if (!is_floating(value.dtype())) return message("i64({:#x}ULL)", static_cast<std::uint64_t>(value.integer()));
  return message("__longlong_as_double(i64({:#x}ULL)) /* {} */", std::bit_cast<std::uint64_t>(value.real()),
                 value.real());
}

// `load<ragged>(data, layout, i, count, values);`, or the same for a store.
std::string transfer(const char* function, const Operand& operand, const std::string& values, Arguments& arguments) {
  const Layout layout = operand.layout.collapsed();
  const bool ragged = layout.shape.size() > 1 && layout.shape.back() % 4 != 0;
  return message("    {}<{}>({}, i, count, {});\n", function, ragged, arguments.list(operand, layout), values);
}

}  // namespace

std::string value_type(DType dtype) { return to_string(widened(dtype)); }

std::string generate_program(const Launch& launch, Arguments& arguments) {
  const Program& program = *launch.program;
  std::string before;
  std::string each;
  for (size_t n = 0; n < program.code.size(); ++n) {
    const Instruction& instruction = program.code[n];
    const std::string type = value_type(instruction.dtype);
    const auto name = [&](int k) { return message("v{}", instruction.operands[k]); };
    std::string value;
    if (instruction.op == Op::scalar || instruction.op == Op::constant) {
      value = instruction.op == Op::scalar ? arguments.scalar(launch.first_scalar + instruction.slot, instruction.dtype)
                                           : literal(instruction.literal);
      before += message("    const {} v{} = {};\n", type, n, value);
      continue;
    }
    if (instruction.op == Op::input) {
      before += message("    {} in{}[4];\n", type, n) +
                transfer("load", launch.inputs[instruction.slot], message("in{}", n), arguments);
      value = message("in{}[k]", n);
    } else if (instruction.op == Op::lookup) {
      const Operand& table = launch.inputs[instruction.slot];
      const std::string index =
          message("{}.index({})", arguments.checks(), arguments.list(name(0), table.shape().numel()));
      value = message("widen({}[{}])", arguments.pointer(table), index);
    } else if (instruction.op == Op::check) {
      value = message("{}.check({})", arguments.checks(),
                      arguments.list(name(0), name(1), reinterpret_cast<std::intptr_t>(instruction.complaint)));
    } else if (instruction.op == Op::cast) {
      value = message("widen(narrow<{}>({}))", element_type(instruction.dtype), name(0));
    } else {
      value = message(formula(instruction.op, is_floating(instruction.dtype)), name(0), name(1), name(2));
    }
    each += message("      const {} v{} = {};\n", type, n, value);
  }

  std::string after;
  const bool folded = std::holds_alternative<kind::Reduce>(launch.kind);
  if (folded) each += message("      result[k] = v{};\n", program.outputs[0]);
  for (size_t n = folded ? 1 : 0; n < launch.outputs.size(); ++n) {
    before += message("    {} out{}[4] = {{}};\n", value_type(launch.outputs[n].dtype), n);
    each += message("      out{}[k] = v{};\n", n, program.outputs[n]);
    after += transfer("store", launch.outputs[n], message("out{}", n), arguments);
  }
  return message(
      "struct Program {{\n"
      "  using Result = {};\n"
      "  template <class Source>\n"
      "  static DEVICE void run(const Source& p, i64 i, int count, Result (&result)[4]) {{\n{}"
      "    UNROLL for (int k = 0; k < 4; ++k) {{\n"
      "      if (k >= count) continue;\n{}"
      "    }}\n{}"
      "  }}\n"
      "}};\n",
      value_type(program.code[program.outputs[0]].dtype), before, each, after);
}

}  // namespace heddle::cuda
