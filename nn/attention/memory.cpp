// Writes go into the kept tensors themselves, so a step costs what it adds and not what is there already.
#include <heddle/autograd/graph.h>
#include <heddle/autograd/ops/create.h>
#include <heddle/autograd/ops/index.h>
#include <heddle/autograd/ops/join.h>
#include <heddle/autograd/ops/math.h>
#include <heddle/nn/attention/memory.h>
#include <heddle/tensor/check.h>

#include <bit>

namespace heddle::nn {

Tensor take_rows(const Tensor& x, const Tensor& index) {
  return gather(x, 2, index.unsqueeze(-1).expand(x.shape().with(2, index.size(-1))));
}

Tensor sum_rows(const Tensor& x, const Tensor& index, int64_t length) {
  return scatter_sum(x.shape().with(2, length), 2, index.unsqueeze(-1).expand(x.shape()), x);
}

void Memory::each(const std::function<void(Tensor&)>& visit) {
  for (auto& [name, kept] : *this) visit(kept);
  for (Memory& memory : inner_) memory.each(visit);
}

Tensor& Memory::with_room(const std::string& name, const Tensor& x, int64_t needed) {
  constexpr int64_t kLeastRoom = 32;
  require(!tracks_gradient({x}), "Cache: no gradient flows through a cache; decode under NoGrad");
  Tensor& kept = (*this)[name];
  const int64_t room = std::max(kLeastRoom, static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(needed))));
  if (!kept.defined()) kept = zeros(x.shape().with(2, room), x.options());
  if (kept.size(2) < needed) kept = pad(kept, {0, 0, 0, room - kept.size(2)});
  return kept;
}

Tensor Memory::write(const std::string& name, const Tensor& x, int64_t first) {
  const Tensor& kept = with_room(name, x, first + x.size(2));
  kept.narrow(2, first, x.size(2)).assign(x);
  return kept;
}

Tensor Memory::put(const std::string& name, const Tensor& x, const Tensor& places, int64_t end) {
  Tensor& kept = with_room(name, x, end);
  kept = kept.contiguous();
  const Tensor all = kept.flatten(0, 2);
  const Tensor firsts = arange(0, all.size(0), kept.size(2), x.device()).reshape({x.size(0), x.size(1), 1});
  const Tensor index = (firsts + places).flatten();
  index_add_(all, 0, index, -all[index]);  // which leaves exactly 0
  index_add_(all, 0, index, x.flatten(0, 2).to(kept.dtype()));
  return kept;
}

Tensor Memory::push(const std::string& name, const Tensor& x, const Tensor& counts, int64_t size) {
  Tensor& kept = (*this)[name];
  Tensor all = cat({kept.defined() ? kept : zeros(x.shape().with(2, size), x.options()), x}, 2);
  kept = take_rows(all.detach(), counts + arange(size, x.device()));
  return all;
}

}  // namespace heddle::nn
