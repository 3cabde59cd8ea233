// Hiding words for pre-training.

#include "support/everywhere.h"

using namespace heddle;

TEST_CASE("mask_tokens hides only words, and says what stood where") {
  const auto check = [](Device device) {
    const Tensor tokens =
        where(arange(20, device) < tensor({{20}, {2}}, device), randint(3, 1000, {500, 2, 20}, device), 0)
            .flatten(0, 1);
    const auto masked = nn::mask_tokens(tokens, {.mask = 2, .vocabulary = 1000});
    REQUIRE(masked.places.shape() == Shape{1000, 3});
    const Tensor original = masked.select(tokens.unsqueeze(2)).squeeze(2);
    CHECK(equal(masked.targets, where(original == 0, -100, original)));
    CHECK((original > 0).sum().item<int64_t>() == 500 * (3 + 2));

    const Tensor shown = gather(masked.inputs, 1, masked.places);
    CHECK((masked.inputs != tokens).sum().item<int64_t>() == (shown != original).sum().item<int64_t>());
    CHECK(equal(masked.inputs == 0, tokens == 0));
    CHECK((shown == 2).sum().item<double>() / 2500 == Approx(0.8).margin(0.03));
    CHECK((shown == masked.targets).sum().item<double>() / 2500 == Approx(0.1).margin(0.03));
  };
  test::everywhere(check, {Device::cpu(), Device::reference()});
  CHECK_THROWS_WITH(nn::mask_tokens(tensor({{1}}), {.mask = 2, .vocabulary = 3}), says("no words"));
}
