// Small matrix products have a kernel of our own, which takes any program. The others go to cuBLASLt, with the bias, a
// residual and a ReLU as its epilogue.
#include <heddle/backends/cuda/generate.h>
#include <heddle/backends/cuda/lower.h>
#include <heddle/tensor/check.h>

namespace heddle::cuda {
namespace {

constexpr int64_t kMaxBatches =
    32768;  // in one call: some of the library's kernels put the batch in a 16-bit grid axis

constexpr int64_t kMaxSmallWork = 1 << 25;  // multiplications

struct Sizes {
  explicit Sizes(const Launch& launch) {
    const Shape& a = launch.inputs[0].shape();
    batch = a.slice(0, a.size() - 2);
    rows = a[a.size() - 2];
    depth = a.back();
    columns = launch.inputs[1].shape().back();
    for_library = is_floating(launch.inputs[0].dtype) && depth > 0 && std::max({rows, columns, depth}) <= INT32_MAX;
  }

  Shape batch;
  int64_t rows, depth, columns;
  bool for_library;
};

// How the library can read an operand where it lies, if it can.
std::optional<MatrixForm> form_of(const Operand& operand) {
  const auto& [shape, strides] = operand.layout;
  const int last = shape.size() - 1;
  const Layout batch = Layout{shape.slice(0, last - 1), strides.slice(0, last - 1)}.collapsed();
  if (batch.shape.size() > 1) return std::nullopt;
  for (const int inner : {last, last - 1}) {
    const int outer = 2 * last - 1 - inner;
    const int64_t pitch = shape[outer] == 1 ? shape[inner] : strides[outer];
    if ((shape[inner] != 1 && strides[inner] != 1) || pitch < shape[inner] || pitch > INT32_MAX) continue;
    return MatrixForm{inner != last, pitch, batch.shape[0] > 1 ? batch.strides[0] : 0};
  }
  return std::nullopt;
}

struct Epilogue {
  bool relu = false;
  int residual = -1;  // an input
};

// Reads the program as relu(product + residual), with or without each part.
std::optional<Epilogue> epilogue_of(const Launch& launch) {
  if (launch.program == nullptr) return Epilogue{};
  const DType dtype = launch.inputs[0].dtype;
  const Operand& output = launch.outputs[0];
  if (launch.assigns() || launch.outputs.size() > 1 || output.dtype != dtype || !output.layout.is_contiguous())
    return std::nullopt;
  // The library rounds once, at the end, so casts that only round to the result's own dtype drop out.
  const auto at = [&](int value) -> const Instruction& {
    const Instruction* instruction = &launch.program->code[value];
    while (instruction->op == Op::cast && (instruction->dtype == dtype || instruction->dtype == widened(dtype))) {
      instruction = &launch.program->code[instruction->operands[0]];
    }
    return *instruction;
  };
  Epilogue epilogue;
  const Instruction* value = &at(launch.program->outputs[0]);
  if (value->op == Op::max && at(value->operands[1]).op == Op::constant && at(value->operands[1]).literal.real() == 0) {
    epilogue.relu = true;
    value = &at(value->operands[0]);
  }
  if (value->op == Op::add) {
    const int side = at(value->operands[0]).op == Op::input ? 0 : 1;
    const Instruction& other = at(value->operands[side]);
    if (other.op != Op::input || other.dtype != dtype || !launch.inputs[other.slot].layout.is_contiguous())
      return std::nullopt;
    epilogue.residual = other.slot;
    value = &at(value->operands[1 - side]);
  }
  return value->op == Op::product ? std::optional(epilogue) : std::nullopt;
}

void lower_plainly(const kind::Matmul& product, const Launch& launch, const Sizes& sizes, Task& task) {
  const Operand& a = launch.inputs[0];
  const Operand& b = launch.inputs[1];
  const Operand& out = launch.outputs[0];
  const int last = a.shape().size() - 1;
  const Layout a_starts{out.shape(), a.layout.strides.with(last, 0)};
  const Layout b_starts{out.shape(), b.layout.strides.with(last - 1, 0)};
  Arguments arguments(task);
  const std::string list = arguments.list(a, a_starts, a.layout.strides[last], b, b_starts, b.layout.strides[last - 1],
                                          launch.inputs.back(), Layout::dense(sizes.columns).expanded(out.shape()),
                                          product.bias, out, out.shape().numel(), sizes.depth);
  task.add_kernel("index.cuh", message("plain_product({});", list), std::move(arguments),
                  threads_for(out.shape().numel()));
}

// In bf16 the library is quicker at any size, unless its fast kernels cannot read the rows.
bool is_small(const Launch& launch, const Sizes& sizes) {
  const DType dtype = launch.inputs[0].dtype;
  if (!sizes.for_library || dtype == DType::f64 || sizes.batch.numel() > 1 || sizes.depth > 2048) return false;
  const auto odd = [](const Operand& x) { return form_of(x).value_or(MatrixForm{}).pitch % 8 != 0; };
  if (dtype == DType::bf16 && !odd(launch.inputs[0]) && !odd(launch.inputs[1]) && sizes.columns % 8 == 0) return false;
  return sizes.rows * sizes.columns <= kMaxSmallWork / sizes.depth;
}

void lower_small(const kind::Matmul& product, Launch launch, const Sizes& sizes, const Operand& a, const Operand& b,
                 Task& task) {
  launch.program = std::make_shared<Program>(plan::program_of(launch));
  const MatrixForm left = form_of(a).value();
  const MatrixForm right = form_of(b).value();
  const int64_t across = ceil_div(sizes.columns, 32);
  const Split split(task, ceil_div(sizes.rows, 32) * across, sizes.depth);
  Arguments arguments(task);
  const std::string program = generate_program(launch, arguments, {.whole_quads = sizes.columns % 4 == 0});
  const auto even = [&](Operand x, const MatrixForm& form) {
    const int last = x.shape().size() - 1;
    x.layout = {{2, x.shape()[form.transposed ? last - 1 : last]}, {form.pitch, 1}};
    return task.is_even(x);
  };
  const std::string list =
      arguments.list(a, left.pitch, b, right.pitch, product.bias ? launch.inputs[2] : b, product.bias, sizes.rows,
                     sizes.columns, sizes.depth, arguments.divisor(across));
  const std::string call =
      message("small_product<{}, {}, {}, {}, {}, {}, Program>(p, {});", math_for(a.dtype, product.tf32), split.warps,
              !left.transposed, !right.transposed, even(a, left), even(b, right), list);
  task.add_kernel("product.cuh", call, std::move(arguments), split.grid, program);
}

}  // namespace

Split::Split(Task& task, int64_t tiles, int64_t depth) {
  const int64_t room = 16 * int64_t{task.gpu.driver->processors()};  // for warps
  while (warps < 8 && 2 * warps * tiles <= room && 16 * warps < depth) warps *= 2;
  const int64_t block = std::max<int64_t>(warps, 4);
  grid = {.blocks = ceil_div(tiles * warps, block),
          .threads = static_cast<int>(32 * block),
          .resident = static_cast<int>(16 / block)};
}

bool is_epilogue(Gpu& gpu, const Launch& product) {
  const Sizes sizes(product);
  if (!sizes.for_library || sizes.batch.numel() > 1 || product.inputs[0].dtype == DType::f64) return false;
  // An update would hold its product back until the step's last check. A program's quads start at multiples of four.
  const auto is_flat = [](const Operand& x) { return x.layout.collapsed().shape.size() == 1; };
  const auto read = std::span(product.inputs).subspan(plan::own_inputs(product));
  const bool suits = sizes.columns % 4 == 0 || (std::all_of(read.begin(), read.end(), is_flat) &&
                                                std::all_of(product.outputs.begin(), product.outputs.end(), is_flat));
  if (is_small(product, sizes)) return suits && !product.assigns();
  const std::optional<Epilogue> epilogue = epilogue_of(product);
  return epilogue && (!epilogue->relu || gpu.relu_keeps_nan());
}

void lower(const kind::Matmul& product, const Launch& launch, Task& task) {
  const Sizes sizes(launch);
  if (!sizes.for_library) return lower_plainly(product, launch, sizes, task);
  const auto readable = [&](const Operand& operand) { return form_of(operand) ? operand : dense_copy(task, operand); };
  const Operand a = readable(launch.inputs[0]);
  const Operand b = readable(launch.inputs[1]);
  if (is_small(launch, sizes)) return lower_small(product, launch, sizes, a, b, task);
  const Epilogue epilogue = epilogue_of(launch).value();
  ProductCall call{a.dtype,
                   product.tf32,
                   0,
                   sizes.rows,
                   sizes.columns,
                   sizes.depth,
                   form_of(a).value(),
                   form_of(b).value(),
                   product.bias,
                   epilogue.residual >= 0,
                   epilogue.relu};

  for (int64_t first = 0; first < sizes.batch.numel(); first += kMaxBatches) {
    call.batches = std::min(kMaxBatches, sizes.batch.numel() - first);
    // The part of an operand that this call covers.
    const auto part = [&](Operand operand, const MatrixForm& form, int64_t rows, int64_t columns) {
      if (form.transposed) std::swap(rows, columns);
      operand.layout = {{call.batches, rows, columns}, {form.batch_stride, form.pitch, 1}};
      return Address(operand, first * form.batch_stride);
    };
    std::vector inputs{part(a, call.a, sizes.rows, sizes.depth), part(b, call.b, sizes.depth, sizes.columns)};
    if (call.bias) inputs.emplace_back(launch.inputs[2]);
    if (call.residual) inputs.emplace_back(launch.inputs[epilogue.residual]);
    task.add_library_call(
        call, inputs,
        {part(launch.outputs[0], {false, sizes.columns, sizes.rows * sizes.columns}, sizes.rows, sizes.columns)});
  }
}

}  // namespace heddle::cuda
