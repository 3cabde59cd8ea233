// Traces an elementwise function, launches it, and derives its gradient as further elementwise functions.
#include <heddle/autograd/derivative.h>
#include <heddle/autograd/elementwise.h>
#include <heddle/autograd/graph.h>
#include <heddle/autograd/ops/assign.h>
#include <heddle/autograd/ops/create.h>
#include <heddle/autograd/ops/index.h>
#include <heddle/tensor/check.h>
#include <heddle/tensor/launch.h>

#include <atomic>
#include <mutex>

namespace heddle {
namespace {

constexpr size_t kMaxOperands = Elementwise::kMaxArguments + 2;  // a derivative also takes the result and its gradient

// A short list on the stack, because recording an op should not wait for malloc.
template <class T>
class Few {
 public:
  Few() {}  // NOLINT(modernize-use-equals-default): the union leaves the items unconstructed
  Few(const Few&) = delete;
  Few& operator=(const Few&) = delete;
  ~Few() { std::destroy_n(items_.data(), size_); }

  const T& push_back(const T& item) { return *std::construct_at(items_.data() + size_++, item); }
  const T* begin() const { return items_.data(); }
  const T* end() const { return items_.data() + size_; }

 private:
  union {
    std::array<T, kMaxOperands> items_;
  };
  size_t size_ = 0;
};

std::uint64_t signature_of(Elementwise::Arguments args) {
  std::uint64_t signature = 0;
  for (const TensorOrScalar& arg : args) {
    signature = signature << 4U | (arg.tensor != nullptr ? 8U : 0U) | static_cast<unsigned>(arg.dtype());
  }
  return signature;
}

std::vector<Expr> symbols_for(Elementwise::Arguments args) {
  std::vector<Expr> symbols;
  for (const TensorOrScalar& arg : args) {
    const int slot = static_cast<int>(symbols.size());
    symbols.push_back(arg.tensor != nullptr ? Expr::input(slot, arg.dtype()) : Expr::scalar(slot, arg.dtype()));
  }
  return symbols;
}

// A program that is ready to launch, and which of its function's arguments it reads.
class Launchable {
 public:
  explicit Launchable(const Program& source) {
    Program lowered = source.lowered();
    for (Instruction& instruction : lowered.code) {
      if (instruction.op != Op::input && instruction.op != Op::lookup && instruction.op != Op::scalar) continue;
      if (instruction.op == Op::lookup) tables_ |= 1U << instruction.slot;
      std::vector<int>& read = instruction.op == Op::scalar ? scalars_ : tensors_;
      const auto place = std::find(read.begin(), read.end(), instruction.slot) - read.begin();
      if (place == std::ssize(read)) read.push_back(instruction.slot);
      instruction.slot = static_cast<int>(place);
    }
    program_ = std::make_shared<Program>(std::move(lowered));
  }

  unsigned tensors_read() const {
    unsigned mask = 0;
    for (const int arg : tensors_) mask |= 1U << arg;
    return mask;
  }
  bool is_table(size_t arg) const { return (tables_ >> arg & 1U) != 0; }
  DType dtype() const { return program_->code[program_->outputs[0]].dtype; }
  bool passes_on(size_t arg) const { return program_->code.size() == 1 && tensors_read() == 1U << arg; }
  size_t result_count() const { return program_->outputs.size(); }

  void launch(const char* name, Elementwise::Arguments args, TensorRefs outputs, kind::Map map = {}) const {
    Few<Tensor> tables;
    Few<TensorRef> inputs;
    Few<Scalar> scalars;
    for (const int arg : tensors_)
      inputs.push_back(is_table(arg) ? tables.push_back(args[arg].tensor->contiguous()) : *args[arg].tensor);
    for (const int arg : scalars_) scalars.push_back(args[arg].scalar);
    enqueue(name, map, {inputs.begin(), inputs.end()}, outputs, {scalars.begin(), scalars.end()}, program_);
  }

  // The result lies in memory as its first full-sized operand does, so that a channels-last image stays so.
  Tensor allocate_result(const char* name, Elementwise::Arguments args) const {
    const Tensor* any = nullptr;
    Shape shape;
    for (size_t i = 0; i < args.size(); ++i) {
      if (args[i].tensor == nullptr) continue;
      any = args[i].tensor;
      require(!is_table(i) || any->numel() > 0, "{}: the table to look values up in is empty", name);
      if (!is_table(i) && any->shape() != shape) shape = broadcast_shapes(name, shape, any->shape());
    }
    require(any != nullptr, "{}: at least one operand must be a tensor", name);
    const TensorOptions options{dtype(), any->device()};
    for (const TensorOrScalar& arg : args) {
      if (arg.tensor == nullptr || arg.tensor->shape() != shape || arg.tensor->storage()->counts) continue;
      const Layout& layout = arg.tensor->layout();
      if (layout.is_contiguous()) break;
      if (!layout.is_broadcast()) return Tensor::allocate_as(Layout::dense(shape, layout.memory_order()), options);
    }
    return Tensor::allocate(shape, options);
  }

 private:
  std::shared_ptr<const Program> program_;
  std::vector<int> tensors_, scalars_;
  unsigned tables_ = 0;
};

}  // namespace

// The function for one combination of dtypes.
struct Elementwise::Traced {
  // A function of the op's arguments, its result and that result's gradient. Only what it reads is saved.
  struct Derived {
    Elementwise function;
    unsigned reads;
    bool is_upstream;  // as for a sum, whose gradient needs no launch
    Tensor operator()(const Backward& b, const std::vector<Scalar>& scalars) const;
  };
  // The gradient that flows to one place where an argument is read, and for a lookup the index that it goes to.
  struct Partial {
    int arg;
    Derived gradient;
    std::optional<Derived> index;
  };

  Traced(std::uint64_t signature, bool updates, Program program)
      : signature(signature), updates(updates), source(std::move(program)), launchable(source) {}

  void derive(const char* name, Arguments args);
  void backward(Backward& b, const std::vector<Scalar>& scalars) const;

  std::uint64_t signature;
  bool updates;
  Program source;
  Launchable launchable;
  std::shared_ptr<Traced> next;
  std::once_flag derived;
  std::vector<Partial> partials;
};

// A list that only grows, so that a call finds its entry without a lock.
struct Elementwise::State {
  const char* name = nullptr;
  size_t arity = 0;
  Function function;
  std::mutex mutex;
  std::shared_ptr<Traced> first;
  std::atomic<size_t> count = 0;
};

Elementwise::Elementwise(const char* name, size_t arity, Function function) : state_(std::make_shared<State>()) {
  require(arity <= kMaxOperands, "{}: an elementwise function takes at most {} operands", name, kMaxOperands);
  state_->name = name;
  state_->arity = arity;
  state_->function = std::move(function);
}

const std::shared_ptr<Elementwise::Traced>& Elementwise::traced_for(Arguments args, bool updates) const {
  State& state = *state_;
  require(args.size() == state.arity, "{}: takes {} operands, not {}", state.name, state.arity, args.size());
  const std::uint64_t signature = signature_of(args);
  std::shared_ptr<Traced>* entry = &state.first;
  for (size_t left = state.count.load(std::memory_order_acquire); left > 0; --left, entry = &(*entry)->next) {
    if ((*entry)->signature == signature && (*entry)->updates == updates) return *entry;
  }

  std::vector<Expr> results;
  try {
    results = state.function(symbols_for(args));
  } catch (const Error& error) {
    fail("{}: {}", state.name, error.what());
  }
  require(updates ? results.size() <= args.size() : results.size() == 1, "{}: cannot give {} results here", state.name,
          results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (updates)
      results[i] = cast(results[i], args[i].dtype());
    else if (results[i].weak() && is_floating(results[i].dtype()))
      results[i] = cast(results[i], DType::f32);
  }
  const std::lock_guard lock(state.mutex);
  while (*entry != nullptr) entry = &(*entry)->next;
  *entry = std::make_shared<Traced>(signature, updates, compile(results));
  state.count.fetch_add(1, std::memory_order_release);
  return *entry;
}

void Elementwise::Traced::derive(const char* name, Arguments args) {
  const size_t count = args.size();
  std::vector<Expr> symbols = symbols_for(args);
  for (const size_t slot : {count, count + 1})
    symbols.push_back(Expr::input(static_cast<int>(slot), launchable.dtype()));

  const auto derived_from = [&](const Function& function) {
    const Launchable made(compile(function(symbols)));
    return Derived{{name, count + 2, function}, made.tensors_read(), made.passes_on(count + 1)};
  };

  for (int place = 0; place < std::ssize(source.code); ++place) {
    const Instruction& read = source.code[place];
    if ((read.op != Op::input && read.op != Op::lookup) || !is_floating(read.dtype)) continue;
    const Function gradient = [program = source, place, count](std::span<const Expr> x) {
      return std::vector{derivative(program, place, x.first(count), x[count], x[count + 1])};
    };
    const Function index = [program = source, place = read.operands[0], count](std::span<const Expr> x) {
      return std::vector{replay(program, x.first(count), x[count])[place]};
    };
    partials.push_back({read.slot, derived_from(gradient), {}});
    if (read.op == Op::lookup) partials.back().index = derived_from(index);
  }
}

Tensor Elementwise::Traced::Derived::operator()(const Backward& b, const std::vector<Scalar>& scalars) const {
  if (is_upstream) return b.grad();
  Few<Tensor> saved;
  Few<TensorOrScalar> args;
  for (int i = 0; i <= b.input_count(); ++i) {
    if ((reads >> i & 1U) != 0)
      args.push_back(saved.push_back(b.saved(i)));
    else
      args.push_back(i < std::ssize(scalars) ? scalars[i] : Scalar());
  }
  args.push_back(b.grad());
  return function.call({args.begin(), args.end()});
}

void Elementwise::Traced::backward(Backward& b, const std::vector<Scalar>& scalars) const {
  for (int arg = 0; arg < b.input_count(); ++arg) {
    if (!b.needs(arg)) continue;
    bool read = false;
    for (const Partial& partial : partials) {
      if (partial.arg != arg) continue;
      read = true;
      Tensor gradient = partial.gradient(b, scalars);
      if (partial.index) {
        const Tensor index = (*partial.index)(b, scalars).flatten();
        gradient = scatter_sum({b.shape(arg).numel()}, 0, index, gradient.flatten()).reshape(b.shape(arg));
      }
      b.give(arg, gradient);
    }
    if (!read) b.give(arg, zeros(b.shape(arg), b.grad().options()));
  }
}

Expr Elementwise::on(std::span<const Expr> args) const {
  require(args.size() == state_->arity, "{}: takes {} operands, not {}", state_->name, state_->arity, args.size());
  return state_->function(args).at(0);
}

Tensor Elementwise::call(Arguments args) const {
  const char* name = state_->name;
  const std::shared_ptr<Traced>& traced = traced_for(args, false);
  Tensor result = traced->launchable.allocate_result(name, args);
  traced->launchable.launch(name, args, {result});

  const auto tracked = [&](size_t i) { return args[i].tensor != nullptr && args[i].tensor->requires_grad(); };
  bool any_tracked = false;
  for (size_t i = 0; i < args.size(); ++i) any_tracked = any_tracked || tracked(i);
  if (!any_tracked || !is_floating(result.dtype()) || !modes().record_gradients) return result;

  std::call_once(traced->derived, [&] { traced->derive(name, args); });
  unsigned needed = 0;
  for (const Traced::Partial& partial : traced->partials) {
    if (tracked(partial.arg)) needed |= partial.gradient.reads | (partial.index ? partial.index->reads : 0);
  }
  Few<Tensor> inputs;
  Few<Tensor> saved;
  std::vector<Scalar> scalars;
  for (size_t i = 0; i < args.size(); ++i) {
    inputs.push_back(args[i].tensor != nullptr ? *args[i].tensor : Tensor());
    saved.push_back((needed >> i & 1U) != 0 ? inputs.begin()[i] : Tensor());
    if (args[i].tensor != nullptr) continue;
    scalars.resize(args.size());
    scalars[i] = args[i].scalar;
  }
  saved.push_back((needed >> args.size() & 1U) != 0 ? result : Tensor());
  return with_gradient(name, std::move(result), {inputs.begin(), inputs.end()}, {saved.begin(), saved.end()},
                       [traced, scalars = std::move(scalars)](Backward& b) { traced->backward(b, scalars); });
}

void Elementwise::call_update(Arguments args) const {
  const char* name = state_->name;
  const Launchable& launchable = traced_for(args, true)->launchable;
  Few<TensorRef> targets;
  for (const TensorOrScalar& arg : args.first(launchable.result_count())) {
    require(arg.tensor != nullptr && arg.tensor->shape() == args[0].tensor->shape(),
            "{}: the operands to update must be tensors of one shape", name);
    targets.push_back(*arg.tensor);
  }
  Few<Tensor> copies;
  Few<TensorOrScalar> safe;
  for (size_t i = 0; i < args.size(); ++i) {
    if (args[i].tensor == nullptr || i < launchable.result_count()) {
      safe.push_back(args[i]);
      continue;
    }
    const Tensor& source = *args[i].tensor;
    require(launchable.is_table(i) || broadcasts_to(source.shape(), args[0].tensor->shape()),
            "{}: shape {} does not broadcast to {}", name, source.shape(), args[0].tensor->shape());
    const auto overlaps = [&](TensorRef target) { return target.tensor->storage() == source.storage(); };
    safe.push_back(std::ranges::any_of(targets, overlaps) ? copies.push_back(source.detach().clone()) : source);
  }
  for (const auto [target] : targets) begin_assign(name, *target);
  launchable.launch(name, {safe.begin(), safe.end()}, {targets.begin(), targets.end()}, {.assigns = true});
}

}  // namespace heddle
