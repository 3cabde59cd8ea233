// Making tensors and views, and moving their elements to and from the host.
#include <heddle/tensor/backend.h>
#include <heddle/tensor/check.h>
#include <heddle/tensor/recycler.h>

namespace heddle {

Tensor::Tensor(std::shared_ptr<Storage> storage, const Layout& layout, int64_t offset)
    : state_(make_recycled<State>(std::move(storage), layout, offset)) {}

void Tensor::undefined() {
  fail("the tensor is undefined: it was never given a value, or is a gradient not yet computed");
}

Tensor Tensor::allocate_as(const Layout& dense, TensorOptions options) {
  return {make_recycled<Storage>(options.device, options.dtype, dense.shape.checked_numel("tensor")), dense, 0};
}

Tensor Tensor::counting(const Shape& shape, Device device) {
  shape.checked_numel("tensor");
  auto storage = make_recycled<Storage>(device, DType::i64, 0);
  storage->counts = true;
  return {std::move(storage), Layout::dense(shape), 0};
}

Tensor Tensor::alias(const Layout& layout, int64_t offset) const { return {storage(), layout, offset}; }

Tensor Tensor::from_host(const void* host, const Shape& shape, TensorOptions options) {
  Tensor result = allocate(shape, options);
  Storage& storage = *result.storage();
  storage.allocate();
  if (storage.size > 0) storage.backend->upload(storage.data, host, storage.bytes());
  return result;
}

void Tensor::read(void* host, DType dtype, int64_t count) const {
  require(count != 1 || numel() == 1, "item: a tensor of shape {} is not one number; reduce it, or use to_vector",
          shape());
  require(count == numel(), "read: asked for {} element(s) of a tensor of shape {}", count, shape());
  Storage& own = *storage();
  if (count == 1 && !own.counts) {  // item() converts on the host, so that it adds no launch
    settle(own);
    int64_t element = 0;
    own.backend->download(&element, static_cast<char*>(own.data) + offset() * size_of(own.dtype), size_of(own.dtype));
    Scalar::load(&element, own.dtype, 0).store(host, dtype, 0);
  } else if (dtype == own.dtype && is_contiguous() && !own.counts) {
    settle(own);
    const int64_t size = size_of(dtype);
    if (count > 0) own.backend->download(host, static_cast<char*>(own.data) + offset() * size, count * size);
  } else {
    const Tensor dense = allocate(shape(), {dtype, own.device});
    enqueue_copy("read", dense, *this);
    dense.read(host, dtype, count);
  }
}

void enqueue_copy(const char* name, const Tensor& target, TensorOrScalar source, kind::Map map) {
  const auto& program = conversion(source.dtype(), target.dtype(), source.tensor == nullptr);
  if (source.tensor != nullptr)
    enqueue(name, map, {*source.tensor}, {target}, {}, program);
  else
    enqueue(name, map, {}, {target}, {&source.scalar, 1}, program);
}

}  // namespace heddle
