// The backward pass. Nodes are numbered as they are made, so taking the latest one that has a gradient waiting
// visits each after everything that used it, with no sort and no recursion.
#include <heddle/autograd/node.h>
#include <heddle/autograd/ops/create.h>
#include <heddle/autograd/ops/index.h>
#include <heddle/autograd/ops/math.h>
#include <heddle/autograd/ops/reduce.h>
#include <heddle/tensor/check.h>

#include <map>
#include <unordered_set>

namespace heddle {
namespace {

thread_local std::vector<std::weak_ptr<Node>> last_reached;

void accumulate(Tensor& total, const Tensor& gradient) {
  if (total.defined())
    total = total + gradient;
  else
    total = gradient;
}

Leaf& reach(const std::shared_ptr<Node>& node) {
  auto& leaf = static_cast<Leaf&>(*node);
  leaf.spent = leaf.grad_is_own = false;
  if (!leaf.optimized) last_reached.push_back(node);
  return leaf;
}

// Every training step starts from the same 1, so it is kept and not launched anew.
Tensor scalar_one(TensorOptions options) {
  thread_local Tensor one;
  if (!one.defined() || one.dtype() != options.dtype || one.device() != options.device) {
    int64_t element = 0;
    Scalar(1).store(&element, options.dtype, 0);
    one = Tensor::from_host(&element, {}, options);
  }
  return one;
}

Tensor first_gradient(const char* op, const Tensor& output, const Tensor& upstream) {
  require(output.requires_grad(),
          "{}: the tensor has no history: it came from detach(), NoGrad, frozen or integer tensors", op);
  if (!upstream.defined()) {
    require(output.numel() == 1, "{}: a tensor of shape {} is not a scalar; reduce it, or pass an upstream gradient",
            op, output.shape());
    return scalar_one(output.options()).reshape(output.shape());
  }
  require(upstream.shape() == output.shape() && upstream.device() == output.device(),
          "{}: the upstream gradient is {} on {}, but the tensor is {} on {}", op, upstream.shape(), upstream.device(),
          output.shape(), output.device());
  return upstream.to(output.dtype());
}

}  // namespace

class BackwardPass {
 public:
  // With no targets, gradients go to the leaves.
  BackwardPass(TensorList targets, bool retain) : targets_(targets), found_(targets.size()), retain_(retain) {}

  std::vector<Tensor> run(const Tensor& output, const Tensor& upstream) {
    if (!targets_.empty()) mark_paths_to_targets(output.origin().node.get());
    send(output.origin(), upstream);
    RecycledList<Tensor> gradients;
    while (!waiting_.empty()) {
      const std::shared_ptr<Node> node = waiting_.back().origin.node;
      gradients.resize(node->outputs);
      for (; !waiting_.empty() && waiting_.back().origin.node == node; waiting_.pop_back()) {
        gradients[waiting_.back().origin.output] = std::move(waiting_.back().gradient);
      }
      apply(node, gradients);
      for (Tensor& used : gradients) used = {};
    }
    return std::move(found_);
  }

  bool fills_leaves() const { return targets_.empty(); }
  bool needs(const Tensor::Origin& origin) const {
    return origin.node != nullptr && (targets_.empty() || on_path_.contains(origin.node.get()) || is_target(origin));
  }

  void send(const Tensor::Origin& origin, const Tensor& gradient) {
    if (!targets_.empty()) {
      const auto [first, last] = target_index_.equal_range({origin.node.get(), origin.output});
      for (auto target = first; target != last; ++target) accumulate(found_[target->second], gradient);
      if (!on_path_.contains(origin.node.get())) return;
    }
    if (origin.node->is_leaf) return accumulate(reach(origin.node).grad, gradient);
    const auto key = [](const Tensor::Origin& o) { return std::pair(o.node->order, o.output); };
    auto place = std::partition_point(waiting_.begin(), waiting_.end(),
                                      [&](const Waiting& other) { return key(other.origin) < key(origin); });
    if (place == waiting_.end() || key(place->origin) != key(origin))
      waiting_.emplace(place, origin, gradient);
    else
      accumulate(place->gradient, gradient);
  }

 private:
  struct Waiting {
    Waiting(Tensor::Origin origin, Tensor gradient) : origin(std::move(origin)), gradient(std::move(gradient)) {}
    Tensor::Origin origin;
    Tensor gradient;
  };

  void apply(const std::shared_ptr<Node>& node, TensorList gradients) {
    require(!node->released, "backward: an earlier pass through {} freed its graph; set retain_graph on that pass",
            node->name);
    require(node->rule != nullptr, "backward: {} has no gradient; detach() its input to stop here", node->name);
    for (Node::Edge& edge : node->inputs) edge.given = false;
    Backward context(*this, node, gradients);
    try {
      node->rule(context);
    } catch (const DataError& error) {
      fail<DataError>("backward of {}: {}", node->name, error.what());
    }
    for (const Node::Edge& edge : node->inputs) {
      require(edge.given || !needs(edge.origin), "backward: the rule of {} gave no gradient to input {}", node->name,
              &edge - node->inputs.data());
    }
    if (!retain_) node->release();
  }

  bool is_target(const Tensor::Origin& origin) const {
    return target_index_.contains({origin.node.get(), origin.output});
  }

  // Finds the nodes that lead to a target, so that grad() runs, and frees, no other.
  void mark_paths_to_targets(Node* root) {
    std::uint64_t earliest = UINT64_MAX;
    for (size_t i = 0; i < targets_.size(); ++i) {
      require(targets_[i].requires_grad(), "grad: input {} does not require a gradient", i);
      const Tensor::Origin& origin = targets_[i].origin();
      target_index_.emplace(std::pair(origin.node.get(), origin.output), i);
      earliest = std::min(earliest, origin.node->order);
    }
    std::vector<Node*> nodes{root};
    std::unordered_set<Node*> seen{root};
    for (size_t i = 0; i < nodes.size(); ++i) {
      for (const Node::Edge& edge : nodes[i]->inputs) {
        Node* input = edge.origin.node.get();
        if (input != nullptr && input->order > earliest && seen.insert(input).second) nodes.push_back(input);
      }
    }
    std::sort(nodes.begin(), nodes.end(), [](const Node* a, const Node* b) { return a->order < b->order; });
    for (const Node* node : nodes) {
      const auto leads_on = [&](const Node::Edge& edge) { return needs(edge.origin); };
      // A freed node has forgotten its inputs. It may have led to a target, so reaching it is an error.
      const bool unknown = node->released && node->order > earliest;
      if (unknown || std::any_of(node->inputs.begin(), node->inputs.end(), leads_on)) on_path_.insert(node);
    }
  }

  TensorList targets_;
  std::vector<Tensor> found_;
  bool retain_;
  std::multimap<std::pair<const Node*, int>, size_t> target_index_;
  std::unordered_set<const Node*> on_path_;
  RecycledList<Waiting> waiting_;  // sorted, with the latest node last
};

Tensor Backward::saved(int i) const {
  const Node::Saved& entry = node_->saved.at(i);
  if (!entry.tensor.defined()) return {};
  require(
      entry.tensor.storage()->version == entry.version,
      "backward: a tensor of shape {} that {} saved has been assigned to since; assign after backward, or to a clone",
      entry.tensor.shape(), node_->name);
  if (entry.output < 0 || !recorded()) return entry.tensor;
  Tensor result = entry.tensor.detach();
  result.origin() = {node_, entry.output};
  return result;
}

int Backward::input_count() const { return static_cast<int>(node_->inputs.size()); }
const Shape& Backward::shape(int input) const { return node_->inputs.at(input).shape; }
bool Backward::needs(int input) const { return pass_.needs(node_->inputs.at(input).origin); }

void Backward::give(int input, const Tensor& gradient) {
  if (!needs(input)) return;
  Node::Edge& edge = node_->inputs[input];
  edge.given = true;
  if (gradient.shape() == edge.shape && gradient.dtype() == edge.dtype) return pass_.send(edge.origin, gradient);
  require(broadcasts_to(edge.shape, gradient.shape()), "backward: the rule of {} gave a {} gradient to a {} input",
          node_->name, gradient.shape(), edge.shape);
  pass_.send(edge.origin, sum_to(gradient, edge.shape).to(edge.dtype));
}

void Backward::give_rows(int input, const Tensor& indices, const Tensor& rows) {
  if (!needs(input)) return;
  Node::Edge& edge = node_->inputs[input];
  if (!pass_.fills_leaves() || !edge.origin.node->is_leaf)
    return give(input, index_add(zeros(edge.shape, rows.options()), 0, indices, rows));
  edge.given = true;
  Leaf& leaf = reach(edge.origin.node);
  leaf.rows.push_back({indices.clone(), rows});  // the caller may refill its indices before the step
  // Rows that pile up over many passes are summed before they outgrow the matrix.
  if (std::ssize(leaf.rows) > 1 && std::ssize(leaf.rows) * rows.size(0) > edge.shape[0]) leaf.dense_grad(edge.shape);
}

void Tensor::backward(const Tensor& upstream, BackwardOptions options) const {
  const NoGrad no_grad;
  last_reached.clear();
  const Tensor first = first_gradient("backward", *this, upstream);
  // A leaf may end up holding this very tensor, so it must not be one that the caller can assign to.
  BackwardPass({}, options.retain_graph).run(*this, upstream.defined() ? first.clone() : first);
  if (after_backward() != nullptr) after_backward()();
}

std::vector<Tensor> grad(const Tensor& output, TensorList inputs, const GradOptions& options) {
  if (inputs.empty()) return {};
  const NoGrad recording(options.create_graph);
  const Tensor first = first_gradient("grad", output, options.upstream);
  BackwardPass pass(inputs, options.retain_graph || options.create_graph);
  // A result may be the first gradient itself, so it must not be the 1 that is kept.
  std::vector<Tensor> gradients = pass.run(output, options.upstream.defined() ? first : first.clone());
  for (size_t i = 0; i < gradients.size(); ++i) {
    require(gradients[i].defined() || options.allow_unused,
            "grad: the output does not depend on input {}; set allow_unused if that is expected", i);
    if (gradients[i].defined() && !options.create_graph) gradients[i] = gradients[i].detach();
  }
  return gradients;
}

std::function<void()>& after_backward() {
  thread_local std::function<void()> hook;
  return hook;
}

const std::vector<std::weak_ptr<Node>>& leaves_last_reached() { return last_reached; }

}  // namespace heddle
