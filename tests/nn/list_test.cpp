// ModuleList.
#include <heddle/nn/layers/list.h>

#include "support/everywhere.h"

using namespace heddle;

TEST_CASE("a list's layers are numbered, have weights of their own, and switch together") {
  const nn::ModuleList<nn::Linear> list(2, 3, 4);
  CHECK(list.size() == 2);
  CHECK(list.state_dict().at("1.weight").shape() == Shape{4, 3});
  CHECK(!equal(list[0].weight, list[1].weight));
  list.freeze();
  for (const nn::Linear& layer : list) CHECK(!layer.weight.requires_grad());
  CHECK_THROWS_WITH(list[2], says("place 2"));
  CHECK_THROWS_WITH(nn::ModuleList<nn::ReLU>(-1), says("-1 layers"));
}
