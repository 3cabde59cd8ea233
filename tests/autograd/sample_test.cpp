// Bilinear sampling. The worked numbers are PyTorch's.
#include <heddle/autograd/ops/sample.h>

#include "support/everywhere.h"

using namespace heddle;
using test::holds;
using test::matches;
using Tensors = std::vector<Tensor>;

namespace {

Tensor image(Device device) { return tensor({1.0, 2.0, 4.0, 8.0, 16.0, 32.0}, device).reshape({1, 1, 2, 3}); }

}  // namespace

TEST_CASE("grid_sample reads between and beyond the pixels as PyTorch does") {
  test::everywhere([](Device device) {
    const Tensor grid =
        tensor({{0.0, 0.0}, {-0.5, 0.25}, {0.9, -0.8}, {-1.2, 0.3}, {1.7, 2.6}}, device).reshape({1, 1, 5, 2});
    const auto read = [&](GridPadding padding, bool align) {
      return grid_sample(image(device), grid, {padding, align});
    };
    const test::Tolerance tolerance{.ulps = 16};
    CHECK(holds(read(GridPadding::zeros, false), {9, 7.8125, 1.82, 1.32, 0}, tolerance));
    CHECK(holds(read(GridPadding::zeros, true), {9, 8.0625, 6.46, 4.44, 1.92}, tolerance));
    CHECK(holds(read(GridPadding::border, false), {9, 7.8125, 4, 6.6, 32}, tolerance));
    CHECK(holds(read(GridPadding::border, true), {9, 8.0625, 6.46, 5.55, 32}, tolerance));
    CHECK(holds(read(GridPadding::reflection, false), {9, 7.8125, 4, 6.6, 2.9}, tolerance));
    CHECK(holds(read(GridPadding::reflection, true), {9, 8.0625, 6.46, 6.66, 6.24}, tolerance));
  });
}

TEST_CASE("interpolate and affine_grid give PyTorch's numbers", "[large]") {
  test::everywhere([](Device device) {
    CHECK(holds(interpolate(image(device), {3, 2}), {1.25, 3.5, 5.625, 15.75, 10, 28}));
    CHECK(holds(interpolate(image(device), {1, 5}), {4.5, 6.3, 9, 14.4, 18}));
    CHECK(holds(interpolate(image(device), {3, 2}, {.align_corners = true}), {1, 4, 4.5, 18, 8, 32}));
    CHECK(holds(interpolate(image(device), {1, 5}, {.align_corners = true}), {1, 1.5, 2, 3, 4}));
    const Tensor theta = tensor({{0.5, 0.25, 0.1}, {-1.0, 2.0, 0.0}}, device).unsqueeze(0);
    CHECK(holds(affine_grid(theta, {1, 1, 2, 3}), {-0.35833333, -0.33333333, -0.025, -1, 0.30833333, -1.6666667,
                                                   -0.10833333, 1.6666667, 0.225, 1, 0.55833333, 0.33333333}));
    CHECK(holds(affine_grid(theta, {1, 1, 2, 3}, {.align_corners = true}),
                {-0.65, -1, -0.15, -2, 0.35, -3, -0.15, 3, 0.35, 2, 0.85, 1}));
  });
}

TEST_CASE("each image of a batch has its own grid, in any layout and dtype", "[large]") {
  test::everywhere([](Device device) {
    const Tensor images = randn({2, 4, 5, 3}, {.device = device}).permute({0, 3, 1, 2});
    const Tensor same_and_mirrored = tensor({{1.0, 0.0, 0.0, 0.0, 1.0, 0.0}, {-1.0, 0.0, 0.0, 0.0, 1.0, 0.0}}, device);
    const Tensor grid = affine_grid(same_and_mirrored.reshape({2, 2, 3}), images.shape());
    const Tensor expected = stack({images[0], flip(images[1], 2)});
    CHECK(matches(grid_sample(images, grid), expected, {.ulps = 16}));
    CHECK(matches(grid_sample(images.to(DType::bf16), grid), expected.to(DType::bf16), {.ulps = 1}));
    CHECK(grid_sample(images.slice(0, 0, 0), grid.slice(0, 0, 0)).shape() == Shape{0, 3, 4, 5});
    CHECK(interpolate(images.slice(0, 0, 0), 2).shape() == Shape{0, 3, 2, 2});
    const Tensor wild = tensor({{test::kNan, 0.0}, {test::kInf, 0.0}, {0.0, -1e30}}, device).reshape({1, 1, 3, 2});
    CHECK(holds(grid_sample(image(device), wild), {test::kNan, 0, 0}));
  });
}

TEST_CASE("sampling has true gradients to the image and the grid", "[large]") {
  manual_seed(1);
  const Tensors inputs{randn({2, 2, 3, 4}), 3 * rand({2, 2, 3, 2}) - 1.5};
  for (const GridPadding padding : {GridPadding::zeros, GridPadding::border, GridPadding::reflection}) {
    for (const bool align : {false, true})
      CHECK(gradcheck(
          [=](const Tensors& x) {
            return grid_sample(x[0], x[1], {padding, align});
          },
          inputs, {.order = align ? 1 : 2}));
  }
  CHECK(gradcheck([](const Tensors& x) { return affine_grid(x[0], {2, 1, 2, 3}); }, {randn({2, 2, 3})}));
  CHECK(gradcheck([](const Tensors& x) { return interpolate(x[0], {5, 2}); }, {inputs[0]}));
}

TEST_CASE("sampling names what is wrong with its inputs") {
  CHECK_THROWS_WITH(grid_sample(ones({2, 3}), ones({1, 1, 1, 2})), says("grid_sample") && says("(2, 3)"));
  CHECK_THROWS_WITH(grid_sample(ones({2, 1, 3, 3}), ones({1, 1, 1, 2})), says("(2, height, width, 2)"));
  CHECK_THROWS_WITH(affine_grid(ones({2, 3}), {1, 1, 2, 2}), says("(N, 2, 3)"));
  CHECK_THROWS_WITH(interpolate(ones({1, 1, 2, 2}), 0), says("not positive"));
  CHECK_THROWS_WITH(interpolate(ones({1, 1, 2, 2}, {DType::u8}), 3), says("to(DType::f32)"));
}
