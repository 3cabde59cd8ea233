// Finds runs of updates, and orders them by the last launch that touches their operands.
#include <heddle/backends/plan/updates.h>

#include <map>

namespace heddle::plan {

size_t independent_updates(std::span<const Launch> launches) {
  std::set<int> read;
  std::set<int> written;
  size_t count = 0;
  for (const Launch& launch : launches) {
    if (!launch.assigns() || !std::holds_alternative<kind::Map>(launch.kind) || launch.program->can_fault()) break;
    const auto in = [](const std::set<int>& buffers) {
      return [&buffers](const Operand& operand) { return buffers.contains(operand.buffer); };
    };
    const auto any = [](const std::vector<Operand>& operands, const auto& test) {
      return std::any_of(operands.begin(), operands.end(), test);
    };
    if (any(launch.inputs, in(written)) || any(launch.outputs, in(written)) || any(launch.outputs, in(read))) break;
    for (const Operand& input : launch.inputs) read.insert(input.buffer);
    for (const Operand& output : launch.outputs) written.insert(output.buffer);
    ++count;
  }
  return count;
}

std::vector<std::vector<const Launch*>> waves_of(std::span<const Launch> updates, const Plan& plan) {
  constexpr int64_t kLeast = 1 << 18;  // elements
  std::vector<const Launch*> last_use(plan.buffers.size(), plan.launches.data());
  for (const Launch& launch : std::span(plan.launches.data(), updates.data()))
    launch.each_buffer([&](int buffer) { last_use[buffer] = &launch; });
  std::multimap<const Launch*, const Launch*> by_time;
  int64_t left = 0;
  for (const Launch& update : updates) {
    const Launch* ready = plan.launches.data();
    update.each_buffer([&](int buffer) { ready = std::max(ready, last_use[buffer]); });
    by_time.emplace(ready, &update);
    left += update.outputs[0].shape().numel();
  }
  std::vector<std::vector<const Launch*>> waves;
  int64_t end = left;  // what is left when the wave is full
  for (const auto& [ready, update] : by_time) {
    if (left <= end) {
      waves.emplace_back();
      end = left > 2 * kLeast ? left * 2 / 5 : -1;
    }
    waves.back().push_back(update);
    left -= update->outputs[0].shape().numel();
  }
  return waves;
}

}  // namespace heddle::plan
