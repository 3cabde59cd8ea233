// Matrix products go to cuBLASLt, with the bias, a residual and a ReLU as its epilogue.
#include <heddle/backends/cuda/lower.h>
#include <heddle/tensor/check.h>

namespace heddle::cuda {
namespace {

constexpr int64_t kMaxBatches =
    32768;  // in one call: some of the library's kernels put the batch in a 16-bit grid axis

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

}  // namespace

bool is_epilogue(Gpu& gpu, const Launch& product) {
  const Sizes sizes(product);
  if (!sizes.for_library || sizes.batch.numel() > 1 || product.inputs[0].dtype == DType::f64) return false;
  const std::optional<Epilogue> epilogue = epilogue_of(product);
  return epilogue && (!epilogue->relu || gpu.relu_keeps_nan());
}

void lower(const kind::Matmul& product, const Launch& launch, Task& task) {
  const Sizes sizes(launch);
  if (!sizes.for_library) return lower_plainly(product, launch, sizes, task);
  const auto readable = [&](const Operand& operand) { return form_of(operand) ? operand : dense_copy(task, operand); };
  const Operand a = readable(launch.inputs[0]);
  const Operand b = readable(launch.inputs[1]);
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
