// Sorts the tiles of a rule into empty, full and partial ones.
#pragma once

#include <heddle/tensor/program.h>

#include <span>
#include <vector>

namespace heddle::attention {

struct HostTiles {
  int64_t heads;
  std::vector<std::int32_t> tiles;
  std::vector<int64_t> masks;
};

// The program's inputs are the head, i and j, and its lookups read `tables` from slot 3 on.
// The first `keys` of `capacity` keys are in use.
HostTiles find_tiles(const Program& rule, std::span<const std::vector<int64_t>> tables, int64_t heads, int64_t queries,
                     int64_t keys, int64_t capacity);

}  // namespace heddle::attention
