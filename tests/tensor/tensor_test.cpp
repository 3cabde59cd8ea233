// Shapes, layouts, dtypes, host data and printing.
#include <sstream>

#include "support/everywhere.h"

namespace heddle::test {
namespace {

TEST_CASE("shapes broadcast as NumPy's do", "[shape]") {
  CHECK(broadcast_shapes("op", {5, 1, 3}, {4, 1}) == Shape{5, 4, 3});
  CHECK(broadcast_shapes("op", {}, {2}) == Shape{2});
  CHECK(broadcast_shapes("op", {1, 1}, {0}) == Shape{1, 0});
  CHECK_THROWS_WITH(ones({2, 3}) + ones({2}), "add: shapes (2, 3) and (2) do not broadcast");
  CHECK_THROWS_WITH(ones({0}) * ones({2}), says("mul"));
  CHECK(broadcasts_to({3, 1}, {2, 3, 4}));
  CHECK(!broadcasts_to({1, 3}, {3}));
}

TEST_CASE("a shape has at most eight dimensions, which may count from the end", "[shape]") {
  const Shape shape{2, 3, 4};
  CHECK(shape.with(1, 7) == Shape{2, 7, 4});
  CHECK(shape.inserting(3, 7) == Shape{2, 3, 4, 7});
  CHECK(shape.erasing(0) + shape.slice(0, 1) == Shape{3, 4, 2});
  CHECK(Shape{}.numel() == 1);
  CHECK(ones(shape).size(-3) == 2);
  CHECK_THROWS_WITH(ones(shape).size(3), says("dimension 3 is out of range"));
  CHECK_THROWS_WITH(ones({1, 1, 1, 1, 1, 1, 1, 1}).unsqueeze(0), says("at most 8"));
}

TEST_CASE("layouts place elements", "[layout]") {
  const Layout rows = Layout::dense({2, 3, 4});
  CHECK(rows.strides == Shape{12, 4, 1});
  CHECK(rows.collapsed() == Layout{{24}, {1}});
  const Layout turned = Layout::dense({2, 3, 4}, {2, 0, 1});
  CHECK(turned.strides == Shape{3, 1, 6});
  CHECK(turned.memory_order() == Dims{2, 0, 1});
  CHECK(turned.collapsed() == Layout{{6, 4}, {1, 6}});
  CHECK(turned.offset_of(23) == 23);
  CHECK(turned.offset_of(5) == 7);
  CHECK(!turned.is_contiguous());
  CHECK(!turned.reshaped({2, 12}));
  CHECK(Layout{{1, 3}, {99, 1}}.is_contiguous());
  CHECK(Layout::dense({3, 1}).expanded({2, 3, 4}) == Layout{{2, 3, 4}, {0, 1, 0}});
}

TEST_CASE("a reshaped layout lists the same places in the same order", "[layout]") {
  const std::vector<Shape> shapes{{24}, {2, 12}, {6, 4}, {4, 6}, {2, 3, 4}, {3, 1, 2, 4}, {2, 2, 3, 2}, {1, 24, 1}};
  int views = 0;
  for (const Shape& strides : {Shape{12, 4, 1}, {3, 1, 6}, {1, 2, 6}, {40, 8, 2}, {0, 4, 1}, {1, 0, 0}, {0, 0, 0}}) {
    const Layout layout{{2, 3, 4}, strides};
    for (const Shape& shape : shapes) {
      const Layout view = layout.reshaped(shape).value_or(layout);
      views += view.shape == shape ? 1 : 0;
      for (int64_t i = 0; i < 24; ++i) REQUIRE(view.offset_of(i) == layout.offset_of(i));
    }
  }
  CHECK(views > 24);
}

TEST_CASE("views share storage, and results keep their operand's memory order", "[layout]") {
  const Tensor x = zeros({2, 3});
  const Tensor copy = x.clone();
  x.mT().slice(0, 1).reshape({2, 1, 2})[0].assign(5);
  CHECK(holds(x, {0, 5, 0, 0, 5, 0}));
  CHECK(holds(copy, {0, 0, 0, 0, 0, 0}));
  CHECK(x.contiguous().storage() == x.storage());
  CHECK(x.to(DType::f32).storage() == x.storage());
  for (const Tensor& y : {exp(x.mT()), x.mT().clone(), zeros_like(x.mT()), x.mT().to(Device::reference())})
    CHECK(y.layout().strides == Shape{1, 3});
}

TEST_CASE("dtypes promote as PyTorch's do", "[dtype]") {
  using enum DType;
  const auto of = [](DType dtype) { return ones(2, {dtype}); };
  const std::vector<std::array<DType, 3>> sums{
      {boolean, boolean, boolean}, {boolean, u8, u8}, {u8, i32, i32}, {i32, i64, i64},
      {i64, bf16, bf16},           {bf16, f32, f32},  {f32, f64, f64}};
  for (const auto& [a, b, result] : sums) {
    CHECK((of(a) + of(b)).dtype() == result);
    CHECK((of(b) * of(a)).dtype() == result);
    CHECK(cat({of(a), of(b)}).dtype() == result);
  }
  // A host number counts only if it is of a higher category.
  CHECK((of(u8) + 1).dtype() == u8);
  CHECK((of(boolean) + 1).dtype() == i64);
  CHECK((of(i64) * 0.5).dtype() == f32);
  CHECK((of(bf16) * 0.5).dtype() == bf16);
  CHECK((of(i32) / of(i32)).dtype() == f32);
  CHECK((of(f64) / of(i32)).dtype() == f64);
  CHECK(exp(of(u8)).dtype() == f32);
  CHECK(of(u8).sum().dtype() == i64);
  CHECK(cumsum(of(boolean), 0).dtype() == i64);
  CHECK((of(f64) < 1).dtype() == boolean);
  CHECK_THROWS_WITH(of(boolean) - of(boolean), says("sub") && says("bool"));
  CHECK_THROWS_WITH(of(i64).mean(), says("mean") && says("i64"));
  CHECK_THROWS_WITH(matmul(of(f32), of(f64)), says("f32") && says("f64"));
}

TEST_CASE("narrow dtypes round and wrap between ops, fused or not", "[dtype]") {
  everywhere([](Device device) {
    CHECK(holds((full(1, 200, {DType::u8, device}) + 100) / 2, {22}));
    CHECK(holds((full(1, INT32_MAX, {DType::i32, device}) + 1) < 0, {1}));
    CHECK(holds(full(1, 256, {DType::bf16, device}) + 1 + 1, {256}, {0}));
    CHECK(holds(tensor({257.0, 259.0, 3.4e38, kNan}, device).to(DType::bf16), {256, 260, kInf, kNan}, {0}));
    CHECK(holds(tensor({-2.9, 2.9}, device).to(DType::i32), {-2, 2}));
    CHECK(holds(full(1, 0.1, {DType::bf16, device}) == 0.1, {1}));
    CHECK(holds(tensor({0.1}, device) == 0.1, {1}));
    const int64_t odd = (int64_t{1} << 60) + 1;
    CHECK((tensor({odd, odd}, device) + 2).sum().item<int64_t>() == 2 * odd + 4);
    CHECK(tensor({odd - 1, odd}, device).argmax().item<int64_t>() == 1);
  });
}

TEST_CASE("tensors come from literals and host data, and own a copy", "[host data][faults]") {
  everywhere([](Device device) {
    std::vector<float> local{1, 2};
    const Tensor x = tensor(local, device);
    const Tensor doubled = x * 2;
    local.assign(2, 9);
    CHECK(holds(x, {1, 2}));
    CHECK(holds(doubled, {2, 4}));
    CHECK(tensor({{1, 2}, {3, 4}}, device).mT().to_vector<std::int32_t>() == std::vector{1, 3, 2, 4});
    CHECK(tensor({true, false}, device).to_vector<bool>() == std::vector{true, false});
  });
  CHECK(tensor(2).dtype() == DType::i64);
  CHECK(tensor(2.5).shape().empty());
  CHECK(tensor({2.5}).dtype() == DType::f32);
  CHECK(tensor(std::vector{2.5}).dtype() == DType::f64);
  CHECK_THROWS_WITH(tensor(std::vector{1, 2, 3}, Shape{2, 2}), says("3 values") && says("(2, 2)"));
  CHECK_THROWS_WITH(tensor({{1, 2}, {3}}), says("different lengths"));
  CHECK_THROWS_WITH(ones(2).item<float>(), says("(2)"));
  CHECK_THROWS_WITH(Tensor().shape(), says("undefined"));
}

TEST_CASE("devices have names", "[device]") {
  CHECK(Device::parse("CPU") == Device::cpu());
  CHECK(Device::parse("best") == Device::best());
  for (const Device device : all_devices()) CHECK(Device::parse(to_string(device)) == device);
  CHECK(to_string(Device::cuda(1)) == "cuda:1");
  for (const char* name : {"gpu", "cuda:", "cuda:1x", "cuda:999", ""})
    CHECK_THROWS_WITH(Device::parse(name), says("is not cpu"));
  if (Device::best() == Device::cpu()) CHECK_THROWS_WITH(Device::parse("cuda"), says("because"));
}

TEST_CASE("tensors print in aligned columns", "[print]") {
  CHECK(to_string(tensor(3)) == "tensor(3)");
  CHECK(to_string(tensor({1.5, -20.25})) == "tensor([  1.5000, -20.2500])");
  CHECK(to_string(tensor({1.0, kNan, -kInf})) == "tensor([  1.,  nan, -inf])");
  CHECK(to_string(tensor({1e-5, 1.0})) == "tensor([1.0000e-05, 1.0000e+00])");
  CHECK(to_string(tensor({true, false})) == "tensor([ true, false])");
  CHECK(to_string(tensor({{1, 2}, {3, 40}}).mT()) == "tensor([[ 1,  3],\n        [ 2, 40]])");
  CHECK(to_string(arange(2).reshape({2, 1, 1})) == "tensor([[[0]],\n\n        [[1]]])");
  CHECK(to_string(arange(2000)) == "tensor([   0,    1,    2, ..., 1997, 1998, 1999], shape=(2000))");
  CHECK(to_string(ones({0, 3})) == "tensor([], shape=(0, 3))");
  CHECK(to_string(Tensor()) == "tensor(undefined)");
  std::ostringstream out;
  out << ones(1, {DType::bf16, Device::reference()});
  CHECK(out.str() == "tensor([1.], dtype=bf16, device=reference)");
}

TEST_CASE("a program computes each value once, and only what it needs", "[expr]") {
  const Expr x = Expr::input(0, DType::f32);
  CHECK(compile({exp(x) * exp(x)}).code.size() == 3);
  CHECK(compile({with_slope(exp(x), x, cos(x))}).lowered() == compile({exp(x)}));
  CHECK(!compile({x / x}).can_fault());
  const Expr i = Expr::input(1, DType::i64);
  CHECK(compile({i % 3}).can_fault());
  CHECK(compile({x[i]}).is_table(0));
  CHECK_THROWS_WITH(x[x], says("not an integer"));
  CHECK_THROWS_WITH(exp(x)[i], says("table"));
}

}  // namespace
}  // namespace heddle::test
