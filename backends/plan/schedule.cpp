// Finds dependencies through cells of memory, and puts each piece of work behind the latest one that it depends on.
#include <heddle/backends/plan/schedule.h>

namespace heddle::plan {
namespace {

struct Cell {
  int writer = -1;
  std::vector<int> readers;  // since that write
};

// A buffer outside the workspace is one cell. The workspace is cut wherever a temporary starts or ends, so that
// temporaries which share memory share cells.
class Memory {
 public:
  explicit Memory(const Plan& plan) : plan_(plan) {
    for (size_t i = 0; i < plan.places.size(); ++i) {
      if (plan.places[i] >= 0) cuts_.insert(cuts_.end(), {plan.places[i], plan.places[i] + plan.buffers[i].bytes});
    }
    std::sort(cuts_.begin(), cuts_.end());
    cuts_.erase(std::unique(cuts_.begin(), cuts_.end()), cuts_.end());
    cells_.resize(cuts_.size() + plan.places.size());
  }

  std::span<Cell> cells_of(const Operand& operand) {
    if (operand.buffer == Operand::kCounting) return {};
    const int64_t place = plan_.places[operand.buffer];
    if (place < 0) return {&cells_[cuts_.size() + operand.buffer], 1};
    const auto cell = [&](int64_t cut) {
      return cells_.begin() + (std::lower_bound(cuts_.begin(), cuts_.end(), cut) - cuts_.begin());
    };
    return {cell(place), cell(place + plan_.buffers[operand.buffer].bytes)};
  }

 private:
  const Plan& plan_;
  std::vector<int64_t> cuts_;
  std::vector<Cell> cells_;
};

}  // namespace

std::vector<Placement> schedule(const Plan& plan, std::span<const Work> work, int branches) {
  Memory memory(plan);
  Cell fault_flag;  // checks count as its readers, because their order does not matter, and assigns as its writers
  std::vector<Placement> placements(work.size());
  std::vector<int> tails(branches, -1);
  // seen[a][b] is the latest work on branch b that branch a has waited for.
  std::vector<std::vector<int>> seen(branches, tails);

  for (int i = 0; i < std::ssize(work); ++i) {
    std::vector<int> needs(branches, -1);  // the latest on each branch
    const auto need = [&](int earlier) {
      if (earlier < 0 || earlier == i) return;
      int& latest = needs[placements[earlier].branch];
      latest = std::max(latest, earlier);
    };
    const auto touch = [&](Cell& cell, bool writes) {
      need(cell.writer);
      if (!writes) return cell.readers.push_back(i);
      for (const int reader : cell.readers) need(reader);
      cell = {i, {}};
    };
    for (const Launch* launch : work[i].launches) {
      for (const auto* operands : {&launch->inputs, &launch->outputs}) {
        for (const Operand& operand : *operands) {
          for (Cell& cell : memory.cells_of(operand)) touch(cell, operands == &launch->outputs);
        }
      }
      if (launch->assigns() || work[i].can_fault) touch(fault_flag, launch->assigns());
    }

    // Behind the latest branch that ends in something needed, and failing that on the one idle for longest.
    const auto rank = [&](int branch) {
      return needs[branch] == tails[branch] && tails[branch] >= 0 ? 1 + tails[branch] : -1 - tails[branch];
    };
    Placement& placement = placements[i];
    for (int branch = 1; branch < branches; ++branch) {
      if (rank(branch) > rank(placement.branch)) placement.branch = branch;
    }
    for (int other = 0; other < branches; ++other) {
      if (other == placement.branch || needs[other] <= seen[placement.branch][other]) continue;
      placement.waits_for.push_back(seen[placement.branch][other] = needs[other]);
      placements[needs[other]].awaited = true;
    }
    tails[placement.branch] = i;
  }
  return placements;
}

}  // namespace heddle::plan
