// Patch embedding.
#include "support/everywhere.h"

using namespace heddle;

TEST_CASE("each patch becomes one token, in reading order") {
  test::everywhere([](Device device) {
    const nn::PatchEmbedding patches(1, 2, 2);
    // A patch's sum, and its top right pixel plus 100.
    patches.proj.weight.assign(tensor({{1.0, 1.0, 1.0, 1.0}, {0.0, 1.0, 0.0, 0.0}}).reshape({2, 1, 2, 2}));
    patches.proj.bias.assign(tensor({0.0, 100.0}));
    patches.to(device);
    const Tensor tokens = patches(arange(16, device).to(DType::f32).reshape({1, 1, 4, 4}));
    CHECK(tokens.shape() == Shape{1, 4, 2});
    CHECK(test::holds(tokens, {10, 101, 18, 103, 42, 109, 50, 111}));
    CHECK_THROWS_WITH(patches(zeros({1, 1, 4, 5})), says("(1, 1, 4, 5)") && says("divide by 2"));
  });
}
