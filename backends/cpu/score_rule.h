// Runs a user's score rule, or its gradient, on one tile of attention, as a map whose operands are that tile.
// What depends on the query alone, or on the key alone, is worked out first, along the tile's edges.
#pragma once

#include <heddle/backends/cpu/interpreter.h>
#include <heddle/backends/cpu/simd/attention.h>

namespace heddle::cpu {

// A tile's place. The query and the key are the positions of its first column and row.
struct TilePlace {
  int64_t batch, head, query, key;
  TileSize size;
};

class ScoreRule {
 public:
  ScoreRule(const kind::Attention& attention, const Launch& launch, const Program& program);
  ScoreRule(const ScoreRule&) = delete;
  ScoreRule& operator=(const ScoreRule&) = delete;
  ~ScoreRule() = default;

  // Output 0 goes to `result`, which may be either input. Further outputs are tiles at the addresses returned,
  // from [1] on, which last until this thread's next call.
  std::vector<void*> run(const Frame& frame, const TilePlace& place, float* scores, float* upstream,
                         float* result) const;

 private:
  std::span<const Operand> tables_;
  Launch edge_map_, pair_map_;
  std::optional<Interpreter> edges_, pairs_;
};

}  // namespace heddle::cpu
