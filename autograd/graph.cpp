// Building the graph as ops run, and the gradients that leaves hold.
#include <heddle/autograd/node.h>
#include <heddle/autograd/ops/create.h>
#include <heddle/autograd/ops/index.h>
#include <heddle/tensor/check.h>

#include <atomic>
#include <utility>

namespace heddle {

Node::Node(const char* name) : name(name) {
  static std::atomic<std::uint64_t> count = 0;
  order = count.fetch_add(1, std::memory_order_relaxed);
}

Node::Edge::Edge(const Tensor& input) {
  if (!input.defined()) return;
  if (input.requires_grad()) origin = input.origin();
  dtype = input.dtype();
  shape = input.shape();
}

// A chain of a million ops would overflow the stack if each node destroyed its inputs. So the outermost call keeps a
// list, to which the nodes that die under it add their own inputs.
void Node::release() noexcept {
  thread_local RecycledList<std::shared_ptr<Node>>* doomed = nullptr;
  released = true;
  rule = nullptr;
  saved.clear();
  RecycledList<std::shared_ptr<Node>> own;
  const bool outermost = doomed == nullptr;
  if (outermost) doomed = &own;
  for (Edge& edge : inputs) {
    if (edge.origin.node.use_count() == 1) doomed->push_back(std::move(edge.origin.node));
  }
  inputs.clear();
  if (!outermost) return;
  while (!own.empty()) {
    const std::shared_ptr<Node> last = std::move(own.back());
    own.pop_back();
  }
  doomed = nullptr;
}

namespace {

bool needs_gradient(const Tensor& tensor) { return tensor.defined() && tensor.requires_grad(); }

void record(const char* name, std::span<Tensor> results, TensorList inputs, TensorList saved, GradientRule& rule) {
  auto node = make_recycled<Node>(name);
  node->outputs = static_cast<int>(results.size());
  node->rule = std::move(rule);
  node->inputs.reserve(inputs.size());
  for (const Tensor& input : inputs) node->inputs.emplace_back(input);
  node->saved.reserve(saved.size());
  for (const Tensor& tensor : saved) node->saved.push_back({tensor, tensor.defined() ? tensor.storage()->version : 0});

  for (int i = 0; i < node->outputs; ++i) {
    Tensor& result = results[i];
    if (!is_floating(result.dtype())) continue;
    for (Node::Saved& entry : node->saved) {
      if (entry.tensor.defined() && &entry.tensor.state() == &result.state()) entry.output = i;
    }
    if (!result.is_only_handle() || result.origin().node != nullptr) result = result.detach();
    result.origin() = {node, i};
  }
}

}  // namespace

bool tracks_gradient(TensorList inputs) {
  return std::any_of(inputs.begin(), inputs.end(), needs_gradient) && modes().record_gradients;
}

Tensor with_gradient(const char* name, Tensor result, TensorList inputs, TensorList saved, GradientRule rule) {
  if (is_floating(result.dtype()) && tracks_gradient(inputs))
    record(name, {&result, 1}, inputs, saved, rule);
  else if (result.origin().node != nullptr)
    return result.detach();
  return result;
}

std::vector<Tensor> with_gradients(const char* name, std::vector<Tensor> results, TensorList inputs, TensorList saved,
                                   GradientRule rule) {
  if (tracks_gradient(inputs)) {
    record(name, results, inputs, saved, rule);
  } else {
    for (Tensor& result : results) result = result.detach();
  }
  return results;
}

Tensor& Leaf::dense_grad(const Shape& shape) {
  for (const auto& [indices, values] : std::exchange(rows, {}))
    grad = index_add(grad.defined() ? grad : zeros(shape, values.options()), 0, indices, values);
  return grad;
}

bool Tensor::requires_grad() const {
  const Leaf* leaf = leaf_of(*this);
  return leaf != nullptr ? !leaf->frozen : origin().node != nullptr;
}

Tensor Tensor::requires_grad_(bool on) const {
  require(!on || is_floating(dtype()), "requires_grad_: a tensor of {} cannot have a gradient", dtype());
  if (on && origin().node == nullptr) origin() = {std::make_shared<Leaf>()};
  if (Leaf* leaf = leaf_of(*this)) leaf->frozen = !on;
  require(requires_grad() == on, "requires_grad_: the tensor is the result of an op; use detach()");
  return *this;
}

Tensor Tensor::grad() const {
  Leaf* leaf = leaf_of(*this);
  require(leaf != nullptr || !requires_grad(), "grad: only leaves keep a gradient; use grad(output, {{x}}) for others");
  if (leaf == nullptr) return {};
  require(!leaf->spent, "grad: optimizer.step() used this gradient up; read it before the step, or set keep_grads");
  // Backward shares and broadcasts gradients freely. The user may assign to this one, so it becomes a copy.
  if (leaf->dense_grad(shape()).defined() && !std::exchange(leaf->grad_is_own, true)) leaf->grad = leaf->grad.clone();
  return leaf->grad;
}

void Tensor::set_grad(const Tensor& gradient) const {
  Leaf* leaf = leaf_of(*this);
  require(leaf != nullptr, "set_grad: the tensor is not a leaf that requires a gradient");
  if (gradient.defined()) {
    require(gradient.shape() == shape() && gradient.dtype() == dtype() && gradient.device() == device(),
            "set_grad: a {} {} gradient on {} for a {} {} tensor on {}", gradient.shape(), gradient.dtype(),
            gradient.device(), shape(), dtype(), device());
  }
  leaf->grad = gradient.defined() && gradient.requires_grad() ? gradient.detach() : gradient;
  leaf->rows.clear();
  leaf->spent = leaf->grad_is_own = false;
}

}  // namespace heddle
