// cat and split are each other's gradients. The rest is made of them and of views.
#include <heddle/autograd/graph.h>
#include <heddle/autograd/ops/create.h>
#include <heddle/autograd/ops/index.h>
#include <heddle/autograd/ops/join.h>
#include <heddle/autograd/ops/math.h>
#include <heddle/tensor/check.h>
#include <heddle/tensor/launch.h>

namespace heddle {
namespace {

int64_t size_along(const char* op, const Tensor& x, int64_t dim) { return x.shape()[wrap_dim(op, dim, x.dim())]; }

// All dimensions in one copy. Nothing is cropped.
Tensor bordered(const Tensor& x, const Shape& before, const Shape& shape, Scalar value) {
  shape.checked_numel("pad");
  Tensor result = Tensor::allocate_as(Layout::dense(shape, x.layout().memory_order()), x.options());
  Tensor inside = result;
  for (int d = 0; d < x.dim(); ++d) {
    for (const Tensor& border : {inside.slice(d, 0, before[d]), inside.slice(d, before[d] + x.size(d))}) {
      if (border.numel() > 0) enqueue_copy("pad", border, full(border.shape(), value, x.options()));
    }
    inside = inside.narrow(d, before[d], x.size(d));
  }
  enqueue_copy("pad", inside, x);
  return with_gradient("pad", std::move(result), {x}, {}, [before](Backward& b) {
    Tensor inside = b.grad();
    for (int d = 0; d < before.size(); ++d) inside = inside.narrow(d, before[d], b.shape(0)[d]);
    b.give(0, inside);
  });
}

Tensor pad_dimension(const Tensor& x, int dim, int64_t before, int64_t after, const PadOptions& options) {
  const int64_t size = x.size(dim);
  const int64_t cut_before = std::max<int64_t>(-before, 0);
  const int64_t cut_after = std::max<int64_t>(-after, 0);
  require(cut_before + cut_after <= size, "pad: cannot crop {} and {} from a size of {}", cut_before, cut_after, size);
  if (options.mode == PadMode::constant || (before <= 0 && after <= 0))
    return cut_before + cut_after > 0 ? x.slice(dim, cut_before, size - cut_after) : x;
  if (options.mode == PadMode::circular && cut_before + cut_after > 0) {  // what is cropped does not come round again
    return pad_dimension(x.slice(dim, cut_before, size - cut_after), dim, before + cut_before, after + cut_after,
                         options);
  }
  const Tensor i = arange(-before, size + after, 1, x.device());
  require(size > 0, "pad: dimension {} of {} has nothing to repeat", dim, x.shape());
  if (options.mode == PadMode::replicate) return index_select(x, dim, clamp(i, 0, size - 1));
  if (options.mode == PadMode::circular) return index_select(x, dim, i % size);
  require(std::max(before, after) < size, "pad: cannot reflect {} places of a size of {}", std::max(before, after),
          size);
  return index_select(x, dim, size - 1 - abs(size - 1 - abs(i)));
}

}  // namespace

Tensor cat(TensorList tensors, int64_t dim) {
  require(!tensors.empty(), "cat: there are no tensors to join");
  const Tensor& first = tensors[0];
  const int d = wrap_dim("cat", dim, first.dim());
  Shape shape = first.shape().with(d, 0);
  DType dtype = first.dtype();
  const Tensor* largest = &first;
  for (const Tensor& part : tensors) {
    require(part.dim() == first.dim() && part.shape().with(d, 0) == first.shape().with(d, 0),
            "cat: shapes {} and {} differ outside dimension {}", first.shape(), part.shape(), dim);
    shape[d] += part.size(d);
    dtype = promote(dtype, part.dtype());
    if (part.numel() > largest->numel()) largest = &part;
  }
  Tensor result = Tensor::allocate_as(Layout::dense(shape, largest->layout().memory_order()), {dtype, first.device()});
  std::vector<int64_t> sizes;
  int64_t start = 0;
  for (const Tensor& part : tensors) {
    enqueue_copy("cat", result.narrow(d, start, part.size(d)), part);
    start += sizes.emplace_back(part.size(d));
  }
  return with_gradient("cat", std::move(result), tensors, {}, [d, sizes = std::move(sizes)](Backward& b) {
    const std::vector<Tensor> parts = split(b.grad(), sizes, d);
    for (int i = 0; i < b.input_count(); ++i) b.give(i, parts[i]);
  });
}

Tensor stack(TensorList tensors, int64_t dim) {
  require(!tensors.empty(), "stack: there are no tensors to join");
  std::vector<Tensor> slices;
  for (const Tensor& part : tensors) {
    require(part.shape() == tensors[0].shape(), "stack: shapes {} and {} differ", tensors[0].shape(), part.shape());
    slices.push_back(part.unsqueeze(wrap_dim("stack", dim, part.dim() + 1)));
  }
  return cat(slices, dim);
}

std::vector<Tensor> split(const Tensor& x, const std::vector<int64_t>& sizes, int64_t dim) {
  const int d = wrap_dim("split", dim, x.dim());
  const Tensor whole = x.detach();
  std::vector<Tensor> parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    require(size >= 0 && size <= x.size(d) - start, "split: the sizes do not add up to dimension {} of {}", dim,
            x.shape());
    parts.push_back(whole.narrow(d, start, size));
    start += size;
  }
  require(start == x.size(d), "split: the sizes add up to {}, not to dimension {} of {}", start, dim, x.shape());
  return with_gradients("split", std::move(parts), {x}, {}, [d, sizes, options = x.options()](Backward& b) {
    std::vector<Tensor> gradients;
    for (int i = 0; i < std::ssize(sizes); ++i) {
      gradients.push_back(b.grad(i).defined() ? b.grad(i) : zeros(b.shape(0).with(d, sizes[i]), options));
    }
    b.give(0, cat(gradients, d));
  });
}

std::vector<Tensor> split(const Tensor& x, int64_t size, int64_t dim) {
  require(size > 0, "split: the size {} is not positive", size);
  const int64_t total = size_along("split", x, dim);
  std::vector<int64_t> sizes(total / size, size);
  if (total % size != 0 || total == 0) sizes.push_back(total % size);
  return split(x, sizes, dim);
}

std::vector<Tensor> chunk(const Tensor& x, int64_t count, int64_t dim) {
  require(count > 0, "chunk: the count {} is not positive", count);
  const int64_t size = size_along("chunk", x, dim);
  return size == 0 ? split(x, std::vector<int64_t>(count, 0), dim) : split(x, (size - 1) / count + 1, dim);
}

std::vector<Tensor> unbind(const Tensor& x, int64_t dim) {
  std::vector<Tensor> parts = split(x, std::vector<int64_t>(size_along("unbind", x, dim), 1), dim);
  for (Tensor& part : parts) part = part.squeeze(dim);
  return parts;
}

Tensor pad(const Tensor& x, const std::vector<int64_t>& amounts, PadOptions options) {
  require(amounts.size() % 2 == 0 && std::ssize(amounts) / 2 <= x.dim(),
          "pad: {} amounts are not pairs for dimensions of {}", amounts.size(), x.shape());
  Tensor result = x;
  Shape before = x.shape();
  Shape shape = x.shape();
  for (int d = 0; d < x.dim(); ++d) {
    const size_t i = 2 * static_cast<size_t>(x.dim() - 1 - d);
    before[d] = 0;
    if (i >= amounts.size()) continue;
    require(std::max(amounts[i], amounts[i + 1]) < int64_t{1} << 60, "pad: {} and {} are too many places", amounts[i],
            amounts[i + 1]);
    result = pad_dimension(result, d, amounts[i], amounts[i + 1], options);
    before[d] = std::max<int64_t>(amounts[i], 0);
    shape[d] += amounts[i] + amounts[i + 1];
  }
  return result.shape() == shape ? result : bordered(result, before, shape, options.value);
}

Tensor repeat(const Tensor& x, const Shape& times) {
  require(times.size() >= x.dim(), "repeat: {} has fewer dimensions than {}", times, x.shape());
  times.checked_numel("repeat");
  Tensor result = x;
  while (result.dim() < times.size()) result = result.unsqueeze(0);
  // Each repeat is a broadcast dimension, so that one copy makes all that fit.
  Shape joined = result.shape();
  for (int d = times.size() - 1; d >= 0; --d) {
    if (times[d] == 1) continue;
    if (result.dim() == Shape::kMaxRank) result = result.reshape(joined);
    result = result.unsqueeze(d).expand(result.shape().inserting(d, times[d]));
    joined[d] *= times[d];
  }
  return (result.is_contiguous() ? result.clone() : result.contiguous()).reshape(joined);
}

Tensor repeat_interleave(const Tensor& x, int64_t times, int64_t dim) {
  const int d = wrap_dim("repeat_interleave", dim, x.dim());
  require(times >= 0, "repeat_interleave: the count {} is negative", times);
  return x.unsqueeze(d + 1).expand(x.shape().inserting(d + 1, times)).flatten(d, d + 1).clone();
}

Tensor roll(const Tensor& x, int64_t shift, int64_t dim) {
  const int64_t size = size_along("roll", x, dim);
  const int64_t moved = size > 0 ? (shift % size + size) % size : 0;
  const std::vector<Tensor> parts = split(x, {size - moved, moved}, dim);
  return cat({parts[1], parts[0]}, dim);
}

}  // namespace heddle
