// Every reduction is one launch of the same kind, beside its gradient.
#include <heddle/autograd/elementwise.h>
#include <heddle/autograd/graph.h>
#include <heddle/autograd/ops/fused.h>
#include <heddle/autograd/ops/index.h>
#include <heddle/autograd/ops/math.h>
#include <heddle/autograd/ops/reduce.h>
#include <heddle/tensor/check.h>
#include <heddle/tensor/launch.h>

#include <cmath>

namespace heddle {
namespace {

using Fold = kind::Reduce::Fold;

// The set of dimensions that a reduction folds.
class Axes {
 public:
  Axes(const char* op, const Tensor& x, const Dims& dims) : mask_(dims.empty() ? ~0U : 0U) {
    for (const int64_t dim : dims) {
      const int d = wrap_dim(op, dim, std::max(x.dim(), 1));
      require(!has(d), "{}: dimension {} is listed twice", op, dim);
      mask_ |= 1U << d;
    }
  }

  bool has(int64_t d) const { return (mask_ >> d & 1U) != 0; }

  Shape result_shape(const Shape& shape, bool keepdim) const {
    Shape result;
    for (int d = 0; d < shape.size(); ++d) {
      if (keepdim || !has(d)) result.push_back(has(d) ? 1 : shape[d]);
    }
    return result;
  }

  int64_t length(const Shape& shape) const {
    int64_t product = 1;
    for (int d = 0; d < shape.size(); ++d) product *= has(d) ? shape[d] : 1;
    return product;
  }

  // A result, or its gradient, in a shape that broadcasts against the input's.
  Tensor kept(const Tensor& result, const Shape& input) const { return result.reshape(result_shape(input, true)); }

 private:
  unsigned mask_;
};

// Views x as (outer, length, inner), as near as possible to the order in which it lies in memory.
Tensor fold(const char* name, Fold how, const Tensor& x, Axes axes, bool keepdim, DType dtype) {
  const Shape& shape = x.shape();
  const Dims in_memory = x.layout().memory_order();
  // Folded dimensions on both sides of a kept one would be read out of order, so the innermost are folded first.
  Dims innermost;
  for (int i = in_memory.size() - 1; i >= 0 && (axes.has(in_memory[i]) || shape[in_memory[i]] == 1); --i)
    innermost.push_back(in_memory[i]);
  const Axes first(name, x, innermost);
  if (!innermost.empty() && first.length(shape) >= 32 && first.length(shape) < axes.length(shape)) {
    const Tensor partial = fold(name, how, x, first, true, is_floating(dtype) ? widened(dtype) : dtype);
    return fold(name, how, partial, axes, keepdim, dtype);
  }

  int inner_start = in_memory.size();
  while (inner_start > 0 && (!axes.has(in_memory[inner_start - 1]) || shape[in_memory[inner_start - 1]] == 1))
    --inner_start;

  kind::Reduce reduce{how, 1, 1, 1};
  Dims order;
  const auto take = [&](int64_t d, int64_t& size) {
    order.push_back(d);
    size *= shape[d];
  };
  for (const bool folded : {false, true}) {
    for (int i = 0; i < inner_start; ++i) {
      if (axes.has(in_memory[i]) == folded) take(in_memory[i], folded ? reduce.length : reduce.outer);
    }
  }
  for (int i = inner_start; i < in_memory.size(); ++i) take(in_memory[i], reduce.inner);
  require(reduce.length > 0 || how == Fold::sum || how == Fold::prod,
          "{}: there are no elements to choose from in shape {}", name, shape);

  const Layout kept = Layout::dense(axes.result_shape(shape, true), order);
  const Layout layout{axes.result_shape(shape, keepdim),
                      keepdim ? kept.strides : axes.result_shape(kept.strides, false)};
  Tensor result = Tensor::allocate_as(layout, {dtype, x.device()});
  const DType values = how == Fold::argmax || how == Fold::argmin ? x.dtype() : dtype;
  enqueue(name, reduce, {x.alias(x.layout().permuted(order), x.offset())}, {result}, {}, conversion(x.dtype(), values));
  return result;
}

DType total_dtype(const Tensor& x) {
  if (!is_floating(x.dtype())) return DType::i64;
  return dtype_for_sum(x);
}

// Equal extremes share the gradient evenly.
Tensor extreme(const char* name, Fold how, const Tensor& x, const Dims& dims, bool keepdim) {
  const Axes axes(name, x, dims);
  const Tensor result = fold(name, how, x, axes, keepdim, x.dtype());
  return with_gradient(name, result, {x}, {x, result}, [axes, dims](Backward& b) {
    const Tensor x = b.saved(0);
    const Tensor chosen = (x == axes.kept(b.saved(1), x.shape())) | isnan(x);
    b.give(0, where(chosen, axes.kept(b.grad(), x.shape()) / chosen.sum(dims, true), 0));
  });
}

Tensor place_of(const char* name, Fold how, const Tensor& x, std::optional<int64_t> dim, bool keepdim) {
  if (dim) return fold(name, how, x, Axes(name, x, {*dim}), keepdim, DType::i64);
  const Tensor place = place_of(name, how, x.detach().flatten(), 0, false);
  return place.reshape(Axes(name, x, {}).result_shape(x.shape(), keepdim));
}

ValuesIndices picked(const Tensor& x, int64_t dim, bool keepdim, const Tensor& indices) {
  if (x.dim() == 0) return {x, indices};
  const Tensor values = gather(x, dim, indices);
  return keepdim ? ValuesIndices{values, indices} : ValuesIndices{values.squeeze(dim), indices.squeeze(dim)};
}

// Sums of bf16 are kept in f32 until the op's last step.
Tensor real_input(const char* op, const Tensor& x) {
  require(is_floating(x.dtype()), "{}: the tensor is {}; convert it with to(DType::f32)", op, x.dtype());
  return x.to(widened(x.dtype()));
}

// The square root, with a gradient of 0 and not infinity at 0.
Tensor root(const Tensor& x) {
  return pointwise(
      "sqrt", [](Expr x) { return where(x == 0, 0, sqrt(where(x == 0, 1, x))); }, x);
}

}  // namespace

Tensor Tensor::sum(const Dims& dims, bool keepdim) const {
  const Axes axes("sum", *this, dims);
  return with_gradient("sum", fold("sum", Fold::sum, *this, axes, keepdim, total_dtype(*this)), {*this}, {},
                       [axes](Backward& b) { b.give(0, axes.kept(b.grad(), b.shape(0)).expand(b.shape(0))); });
}

Tensor Tensor::mean(const Dims& dims, bool keepdim) const {
  return (real_input("mean", *this).sum(dims, keepdim) / Axes("mean", *this, dims).length(shape()))
      .to(total_dtype(*this));
}

Tensor Tensor::prod(const Dims& dims, bool keepdim) const {
  const Axes axes("prod", *this, dims);
  // Each element's gradient is the product of the others. Zeros are set aside so that nothing is divided by them;
  // `rest` is 0 in value, but carries the second derivative through the one other zero.
  const auto rule = [axes, dims](Backward& b) {
    const Tensor x = b.saved(0);
    const Tensor zero = x == 0;
    const Tensor nonzero = where(zero, 1, x);
    const Tensor zeros_elsewhere = zero.sum(dims, true) - zero.to(DType::i64);
    const Tensor rest = where(zero, x, 0).sum(dims, true) - where(zero, x, 0);
    const Tensor factor = where(zeros_elsewhere == 0, 1, where(zeros_elsewhere == 1, rest, 0));
    b.give(0, axes.kept(b.grad(), x.shape()) * nonzero.prod(dims, true) / nonzero * factor);
  };
  return with_gradient("prod", fold("prod", Fold::prod, *this, axes, keepdim, total_dtype(*this)), {*this}, {*this},
                       rule);
}

Tensor Tensor::amax(const Dims& dims, bool keepdim) const { return extreme("max", Fold::max, *this, dims, keepdim); }
Tensor Tensor::amin(const Dims& dims, bool keepdim) const { return extreme("min", Fold::min, *this, dims, keepdim); }

Tensor Tensor::any(const Dims& dims, bool keepdim) const {
  return fold("any", Fold::sum, *this, Axes("any", *this, dims), keepdim, DType::boolean);
}
Tensor Tensor::all(const Dims& dims, bool keepdim) const { return ~(*this == 0).any(dims, keepdim); }

Tensor Tensor::var(const Dims& dims, bool unbiased, bool keepdim) const {
  const Tensor x = real_input("var", *this);
  const int64_t freedom = std::max<int64_t>(Axes("var", x, dims).length(shape()) - (unbiased ? 1 : 0), 0);
  return (square(x - x.mean(dims, true)).sum(dims, keepdim) / freedom).to(total_dtype(*this));
}

Tensor Tensor::std(const Dims& dims, bool unbiased, bool keepdim) const {
  return root(real_input("std", *this).var(dims, unbiased, keepdim)).to(total_dtype(*this));
}

Tensor Tensor::norm(double p, const Dims& dims, bool keepdim) const {
  require(p >= 1, "norm: the order {} is less than 1", p);
  const Tensor x = real_input("norm", *this);
  if (p == 1) return abs(x).sum(dims, keepdim).to(total_dtype(*this));
  if (p == 2) return root(square(x).sum(dims, keepdim)).to(total_dtype(*this));
  if (std::isinf(p)) return abs(*this).amax(dims, keepdim);
  const Tensor total = pow(abs(x), p).sum(dims, keepdim);
  return where(total == 0, 0, pow(where(total == 0, 1, total), 1 / p)).to(total_dtype(*this));
}

Tensor Tensor::argmax(std::optional<int64_t> dim, bool keepdim) const {
  return place_of("argmax", Fold::argmax, *this, dim, keepdim);
}
Tensor Tensor::argmin(std::optional<int64_t> dim, bool keepdim) const {
  return place_of("argmin", Fold::argmin, *this, dim, keepdim);
}
ValuesIndices Tensor::max(int64_t dim, bool keepdim) const { return picked(*this, dim, keepdim, argmax(dim, true)); }
ValuesIndices Tensor::min(int64_t dim, bool keepdim) const { return picked(*this, dim, keepdim, argmin(dim, true)); }

Tensor logsumexp(const Tensor& x, const Dims& dims, bool keepdim) {
  const Axes axes("logsumexp", x, dims);
  const Tensor wide = real_input("logsumexp", x);
  if (axes.length(x.shape()) == 0) return x.sum(dims, keepdim) - INFINITY;
  const Tensor top = wide.detach().amax(dims, true);
  const Tensor shift = where(isfinite(top), top, 0);
  const auto shifted_log = [](Expr total, Expr shift) {
    return where(total == 0, -INFINITY, log(where(total == 0, 1, total)) + shift);
  };
  const Tensor result = pointwise("logsumexp", shifted_log, exp(wide - shift).sum(dims, true), shift);
  return result.reshape(axes.result_shape(x.shape(), keepdim)).to(total_dtype(x));
}

Tensor cumsum(const Tensor& x, int64_t dim) {
  const int d = wrap_dim("cumsum", dim, std::max(x.dim(), 1));
  if (x.dim() == 0) return x.to(total_dtype(x));
  Tensor result = Tensor::allocate(x.shape(), {total_dtype(x), x.device()});
  enqueue("cumsum", kind::Scan{d}, {x.detach().to(result.dtype()).contiguous()}, {result});
  return with_gradient("cumsum", std::move(result), {x}, {},
                       [d](Backward& b) { b.give(0, flip(cumsum(flip(b.grad(), d), d), d)); });
}

Tensor sum_to(const Tensor& x, const Shape& shape) {
  require(broadcasts_to(shape, x.shape()), "sum_to: shape {} does not broadcast to {}", shape, x.shape());
  const int added = x.dim() - shape.size();
  Dims dims;
  for (int d = 0; d < x.dim(); ++d) {
    if (x.shape()[d] != (d < added ? 1 : shape[d - added])) dims.push_back(d);
  }
  return dims.empty() ? x.reshape(shape) : x.sum(dims, true).reshape(shape);
}

}  // namespace heddle
