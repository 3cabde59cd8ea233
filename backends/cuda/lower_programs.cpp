// Maps, updates and reductions: the launches whose kernels are generated.
#include <heddle/backends/cuda/generate.h>
#include <heddle/backends/cuda/lower.h>
#include <heddle/tensor/check.h>
#include <heddle/tensor/expr.h>

namespace heddle::cuda {
namespace {

int64_t size_of_map(const Launch& launch) { return launch.outputs[0].shape().numel(); }
Grid grid_of_map(const Launch& launch) { return threads_for(ceil_div(size_of_map(launch), 4)); }

int64_t power_of_two(int64_t at_least, int64_t at_most) {
  return std::min(at_most,
                  static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(std::max<int64_t>(at_least, 1)))));
}

// How a block's threads are laid over (outer, length, inner). See kernels/reduce.cuh.
struct Tiling {
  Tiling(int64_t outer, int64_t length, int64_t inner, int64_t blocks_wanted)
      : outer(outer), length(length), inner(inner), width((inner == 1 ? length : inner) % 4 == 0 ? 4 : 1) {
    const int64_t columns = inner == 1 ? 1 : inner / width;
    const int64_t steps = inner == 1 ? length / width : length;
    down = power_of_two(ceil_div(steps, 4), kThreads / power_of_two(columns, 32));
    across = power_of_two(columns, kThreads / down);
    const int64_t blocks = ceil_div(outer, kThreads / (across * down)) * ceil_div(columns, across);
    // A second launch costs as much as 32 more reads by each thread. No thread adds up more than 4,096 values.
    const int64_t reads = ceil_div(steps, down);
    if (blocks_wanted > 0 && reads > 32)
      chunks = std::max(std::min(blocks_wanted / blocks, reads / 8), ceil_div(reads, 4096));
    grid = {blocks * chunks};
  }

  std::string text(Arguments& arguments) const {
    return message("{{{}}}", arguments.list(outer, length, inner, width, across, down, chunks));
  }

  int64_t outer, length, inner, width;
  int64_t across = 1, down = 1, chunks = 1;
  Grid grid{};
};

}  // namespace

void lower(const kind::Map& map, const Launch& launch, Task& task) {
  Arguments arguments(task);
  const std::string program = generate_program(launch, arguments);
  const std::string call = message("{}map<Program>(p, thread_number(), {});", map.assigns ? kSkipAfterError : "",
                                   arguments.size(size_of_map(launch)));
  task.add_kernel("map.cuh", call, std::move(arguments), grid_of_map(launch), program);
}

std::vector<Task> lower_updates(Gpu& gpu, std::span<const Launch> updates) {
  std::map<std::string, std::vector<const Launch*>> by_program;
  for (const Launch& launch : updates) {
    Task unused(gpu, launch);
    Arguments arguments(unused);
    by_program[generate_program(launch, arguments)].push_back(&launch);
  }
  std::vector<Task> tasks;
  for (const auto& [program, members] : by_program) {
    Task& task = tasks.emplace_back(gpu, *members[0]);
    task.launches = members;
    if (members.size() == 1) {
      lower(kind::Map{.assigns = true}, *members[0], task);
      continue;
    }
    std::vector<Word> table;
    int64_t blocks = 0;
    int64_t words = 0;
    for (const Launch* member : members) {
      Arguments own(task);
      generate_program(*member, own);
      for (const int64_t number : {blocks, size_of_map(*member)}) table.push_back({.constant = number});
      table.insert(table.end(), own.words.begin(), own.words.end());
      for (const int64_t size : own.sizes) table.push_back({.constant = size});
      blocks += grid_of_map(*member).blocks;
      words = std::ssize(own.words);
    }
    Arguments arguments(task);
    arguments.words.push_back({Word::From::table});
    const std::string call =
        message("{}map_members<Program>(p.checks, p.pointer<i64>(0), {});", kSkipAfterError,
                arguments.list(std::ssize(members), std::ssize(table) / std::ssize(members), words));
    task.add_kernel("map.cuh", call, std::move(arguments), {blocks}, program).table = std::move(table);
  }
  return tasks;
}

void lower(const kind::Reduce& reduce, const Launch& launch, Task& task) {
  constexpr std::array kNames{"sum", "prod", "max", "min", "argmax", "argmin"};
  const char* fold = kNames.at(static_cast<size_t>(reduce.fold));
  const Tiling first(reduce.outer, reduce.length, reduce.inner, 4 * task.gpu.driver->processors());
  // A total is at most a value and a place.
  const Operand partial =
      task.scratch({first.chunks > 1 ? first.chunks : 0, reduce.outer, reduce.inner, 2}, DType::i64);

  Arguments arguments(task);
  const std::string program = generate_program(launch, arguments);
  const std::string call = message("reduce<Fold::{}, Program>(p, {});", fold,
                                   arguments.list(first.text(arguments), partial, launch.outputs[0]));
  task.add_kernel("reduce.cuh", call, std::move(arguments), first.grid, program);
  if (first.chunks == 1) return;

  const Tiling second(reduce.outer, first.chunks, reduce.inner, 0);
  const std::string type = value_type(launch.program->code[launch.program->outputs[0]].dtype);
  Arguments again(task);
  const std::string finish = message("reduce_chunks<Fold::{}, {}>({});", fold, type,
                                     again.list(second.text(again), partial, launch.outputs[0]));
  task.add_kernel("reduce.cuh", finish, std::move(again), second.grid);
}

void add_copy(Task& task, const Operand& to, const Operand& from) {
  lower(kind::Map{}, {.program = conversion(from.dtype, to.dtype), .inputs = {from}, .outputs = {to}}, task);
}

void add_zeros(Task& task, const Operand& to) {
  lower(kind::Map{}, {.program = std::make_shared<Program>(compile({cast(0, to.dtype)})), .outputs = {to}}, task);
}

Operand dense_copy(Task& task, const Operand& from) {
  Operand dense = task.scratch(from.shape(), from.dtype);
  add_copy(task, dense, from);
  return dense;
}

}  // namespace heddle::cuda
