// The map has a batch of its own, in which operand k has buffer k and offset k.
#include <heddle/backends/cpu/pool.h>
#include <heddle/backends/cpu/score_rule.h>

namespace heddle::cpu {
namespace {

using Input = kind::Attention::ScoreInput;
constexpr int kFirstTable = Input::kUpstream + 1;
constexpr int64_t kElements = kPitch * kPitch;

Launch as_map(const Launch& launch, std::span<const Operand> tables, Program program) {
  Launch map{launch.name, kind::Map{}};
  const auto add = [&](std::vector<Operand>& operands, DType dtype, const Layout& layout, bool counts = false) {
    const auto k = static_cast<int>(map.inputs.size() + map.outputs.size());
    operands.push_back({counts ? Operand::kCounting : k, k, dtype, layout});
  };
  const Layout dense = Layout::dense(kElements);
  add(map.inputs, DType::f32, dense);
  add(map.inputs, DType::i64, {kElements, 0}, true);
  add(map.inputs, DType::i64, {kElements, 0}, true);
  add(map.inputs, DType::i64, {{kPitch, kPitch}, {0, 1}});
  add(map.inputs, DType::i64, {{kPitch, kPitch}, {1, 0}}, true);
  add(map.inputs, DType::f32, dense);
  for (const Operand& table : tables) add(map.inputs, table.dtype, table.layout);
  for (const int output : program.outputs) add(map.outputs, program.code[output].dtype, dense);
  for (Instruction& instruction : program.code) instruction.slot += instruction.op == Op::lookup ? kFirstTable : 0;
  map.program = std::make_shared<Program>(std::move(program));
  return map;
}

}  // namespace

ScoreRule::ScoreRule(const kind::Attention& attention, const Launch& launch, const Program& program)
    : tables_(std::span(launch.inputs).subspan(attention.tables_at())),
      map_(as_map(launch, tables_, program)),
      interpreter_(map_, kElements) {}

// NOLINTNEXTLINE(readability-non-const-parameter): a batch's addresses are not const
std::vector<void*> ScoreRule::run(const Frame& frame, const TilePlace& place, float* scores, float* upstream,
                                  float* result) const {
  // The columns past the last query repeat its position, so that they look nothing up out of range.
  std::array<int64_t, kPitch> queries{};
  for (int64_t i = 0; i < kPitch; ++i) queries[i] = place.query + std::min(i, place.size.columns - 1);
  std::vector<void*> addresses{scores, nullptr, nullptr, queries.data(), nullptr, upstream};
  for (const Operand& table : tables_) addresses.push_back(frame.data(table));
  addresses.push_back(result);
  auto* further = scratch<int64_t>(Scratch::right, (std::ssize(map_.outputs) - 1) * kElements);
  for (size_t k = 1; k < map_.outputs.size(); ++k) addresses.push_back(further + (k - 1) * kElements);
  std::vector<int64_t> offsets(addresses.size());
  offsets[Input::kBatch] = place.batch;
  offsets[Input::kHead] = place.head;
  offsets[Input::kKey] = place.key;

  const Frame own{addresses, offsets, {}, frame.stream};
  Interpreter::Run(interpreter_, own).span(0, place.size.rows * kPitch);
  return {addresses.begin() + std::ssize(map_.inputs), addresses.end()};
}

}  // namespace heddle::cpu
