// For C = A B: dA = dC Bᵀ and dB = Aᵀ dC.
#include <heddle/autograd/graph.h>
#include <heddle/autograd/ops/fused.h>
#include <heddle/autograd/ops/math.h>
#include <heddle/autograd/ops/matmul.h>
#include <heddle/tensor/check.h>

namespace heddle {
namespace {

// The operands have equal leading sizes and one dtype.
Tensor launch_product(const char* name, const Tensor& a, const Tensor& b, const Tensor& bias = {}) {
  const kind::Matmul product{bias.defined(), modes().precision == Precision::tf32};
  if (a.dtype() == DType::bf16 && !supports(product, a)) {
    const NoGrad no_grad;
    return launch_product(name, widen(a), widen(b), widen(bias)).to(DType::bf16);
  }
  Tensor result = Tensor::allocate(a.shape().with(a.dim() - 1, b.shape().back()), a.options());
  enqueue(name, product, {a, b, bias}, {result});
  return result;
}

Tensor product(const Tensor& a, const Tensor& b) {
  if (!modes().record_gradients) return launch_product("matmul", a, b);
  return with_gradient("matmul", launch_product("matmul", a, b), {a, b},
                       {b.requires_grad() ? a : Tensor(), a.requires_grad() ? b : Tensor()}, [](Backward& back) {
                         if (back.needs(0)) back.give(0, product(back.grad(), back.saved(1).mT()));
                         if (back.needs(1)) back.give(1, product(back.saved(0).mT(), back.grad()));
                       });
}

// All the rows of a batch as one matrix, which makes one large product of many small ones.
Tensor as_rows(const Tensor& x) { return x.dim() == 1 ? x.unsqueeze(0) : x.flatten(0, -2); }

void check_dtypes(const char* op, const Tensor& a, const Tensor& b) {
  require(a.dtype() == b.dtype() && a.dtype() != DType::boolean, "{}: cannot multiply {} by {}; convert one with to()",
          op, a.dtype(), b.dtype());
}

Tensor multiply(const Tensor& a, const Tensor& b) {
  require(a.dim() > 0 && b.dim() > 0, "matmul: {} and {} must each have a dimension; use * for scalars", a.shape(),
          b.shape());
  require(a.size(-1) == b.size(b.dim() == 1 ? 0 : -2), "matmul: inner sizes differ: {} and {}", a.shape(), b.shape());
  check_dtypes("matmul", a, b);
  if (b.dim() == 1) return multiply(a, b.unsqueeze(1)).squeeze(-1);
  if (a.dim() == 1) return multiply(a.unsqueeze(0), b).squeeze(-2);
  if (b.dim() == 2) return product(as_rows(a), b).reshape(a.shape().with(a.dim() - 1, b.size(1)));
  const Shape batch = broadcast_shapes("matmul", a.shape().slice(0, a.dim() - 2), b.shape().slice(0, b.dim() - 2));
  return product(a.expand(batch + Shape{-1, -1}), b.expand(batch + Shape{-1, -1}));
}

Tensor affine(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  require(weight.dim() == 2, "linear: the weight {} is not (out_features, in_features)", weight.shape());
  require(x.dim() > 0 && x.shape().back() == weight.shape()[1],
          "linear: the input {} does not end in {}, the in_features of the weight {}; {}change in_features", x.shape(),
          weight.shape()[1], weight.shape(), x.dim() > 2 ? "flatten(1) the input, or " : "");
  check_dtypes("linear", x, weight);
  if (bias.defined()) {
    require(bias.dim() == 1 && bias.shape()[0] == weight.shape()[0], "linear: the bias {} does not fit the weight {}",
            bias.shape(), weight.shape());
    check_dtypes("linear", x, bias);
  }
  if (x.dim() != 2) return affine(as_rows(x), weight, bias).reshape(x.shape().with(x.dim() - 1, weight.size(0)));

  Tensor result = launch_product("linear", x, weight.alias(weight.layout().permuted({1, 0}), weight.offset()),
                                 bias.defined() ? bias.contiguous() : bias);
  return with_gradient("linear", std::move(result), {x, weight, bias}, {weight.requires_grad() ? x : Tensor(), weight},
                       [](Backward& b) {
                         b.give(2, b.grad());
                         if (b.needs(0)) b.give(0, product(b.grad(), b.saved(1)));
                         if (b.needs(1)) b.give(1, product(b.grad().mT(), b.saved(0)));
                       });
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) { return multiply(cast_for_product(a), cast_for_product(b)); }

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  if (modes().precision != Precision::bf16) return affine(x, weight, bias);
  return affine(cast_for_product(x), cast_for_product(weight), cast_for_product(bias));
}

}  // namespace heddle
