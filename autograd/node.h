// The graph's data: a node for each recorded op, and one for each leaf. Edges point from results to inputs.
#pragma once

#include <heddle/autograd/graph.h>
#include <heddle/tensor/recycler.h>

#include <memory>
#include <vector>

namespace heddle {

struct Node {
  struct Edge {
    explicit Edge(const Tensor& input);

    Tensor::Origin origin;  // no node if the input needs no gradient
    DType dtype{};
    Shape shape;
    bool given = false;  // by the rule that is running
  };
  struct Saved {
    Tensor tensor;
    int64_t version = 0;
    int output = -1;  // a result is saved without its history, which would be a cycle
  };

  explicit Node(const char* name);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node() { release(); }

  // Lets go of everything that a backward pass needs.
  void release() noexcept;

  const char* name;
  std::uint64_t order;  // a node comes after all of its inputs
  bool is_leaf = false;
  bool released = false;
  int outputs = 1;
  RecycledList<Edge> inputs;
  RecycledList<Saved> saved;
  GradientRule rule;
};

// A tensor that the user made to collect a gradient, or a module's parameter or buffer.
struct Leaf : Node {
  Leaf() : Node("leaf") { is_leaf = true; }

  bool has_grad() const { return grad.defined() || !rows.empty(); }
  // The whole gradient, with the rows added into it.
  Tensor& dense_grad(const Shape& shape);

  struct Rows {
    Tensor indices, values;
  };
  Tensor grad;
  std::vector<Rows> rows;  // a further part of the gradient, from sparse embeddings
  bool frozen = false;
  bool spent = false;         // an optimizer has used the gradient up
  bool grad_is_own = false;   // it is dense, and no other tensor shares it
  bool optimized = false;     // some optimizer lists it
  bool replaced = false;      // its layer has been taken out of its model
  bool rebindable = false;    // its module's handle has been assigned over, and the members follow
  std::weak_ptr<void> owner;  // the state of the module that added it
};

// Null unless the tensor is a leaf.
inline Leaf* leaf_of(const Tensor& tensor) {
  Node* node = tensor.origin().node.get();
  return node != nullptr && node->is_leaf ? static_cast<Leaf*>(node) : nullptr;
}

// If it is set, this thread calls it at the end of each backward().
std::function<void()>& after_backward();

// The leaves that this thread's last backward() reached, and that no optimizer lists.
const std::vector<std::weak_ptr<Node>>& leaves_last_reached();

}  // namespace heddle
