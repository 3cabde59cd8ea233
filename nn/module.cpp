// The tree of modules, and the checks that keep a layer from going untrained or unsaved without a word.
#include <cxxabi.h>
#include <heddle/autograd/node.h>
#include <heddle/autograd/ops/assign.h>
#include <heddle/autograd/ops/math.h>
#include <heddle/nn/module.h>
#include <heddle/tensor/check.h>
#include <heddle/tensor/launch.h>

#include <atomic>
#include <cstdlib>
#include <ostream>
#include <set>

namespace heddle::nn {

struct Module::State {
  // A parameter, a buffer or a layer.
  struct Entry {
    std::string name;
    Tensor tensor;
    bool trained = false;
    std::shared_ptr<State> layer;
  };

  void insert(Entry entry) {
    require(!entry.name.empty(), "add: the name is empty");
    for (const Entry& other : entries) require(other.name != entry.name, "add: the name '{}' is taken", entry.name);
    entries.push_back(std::move(entry));
  }

  // Calls visit(full name, entry) on everything below this module.
  template <class Visit>
  void walk(const Visit& visit, const std::string& prefix = "") const {
    for (const Entry& entry : entries) {
      visit(prefix + entry.name, entry);
      if (entry.layer != nullptr) entry.layer->walk(visit, prefix + entry.name + ".");
    }
  }

  NamedTensors distinct(bool trained) const {
    NamedTensors tensors;
    std::set<const Storage*> seen;
    walk([&](const std::string& name, const Entry& entry) {
      if (entry.layer != nullptr || entry.trained != trained) return;
      if (seen.insert(entry.tensor.storage().get()).second) tensors.emplace_back(name, entry.tensor);
    });
    return tensors;
  }

  void set_training(bool on) {
    training = on;
    mode_was_set = true;
    walk([&](const std::string&, const Entry& entry) {
      if (entry.layer != nullptr) entry.layer->training = on;
    });
  }

  void set_replaced(bool on) const {
    for (const auto& [name, parameter] : distinct(true)) leaf_of(parameter)->replaced = on;
  }

  std::string label;
  bool training = true;
  bool mode_was_set = false;
  std::atomic<bool> mode_was_read = false;
  std::weak_ptr<State> parent;
  std::vector<Entry> entries;
};

namespace {

using State = Module::State;

// The modules that behave differently in training, as far as this thread has met them since its last check.
thread_local std::vector<std::weak_ptr<State>> mode_readers;

std::shared_ptr<State> outermost(std::shared_ptr<State> state) {
  while (auto parent = state != nullptr ? state->parent.lock() : nullptr) state = std::move(parent);
  return state;
}

std::string class_name(const Module& module) {
  const std::unique_ptr<char, void (*)(void*)> full(
      abi::__cxa_demangle(typeid(module).name(), nullptr, nullptr, nullptr), std::free);
  const std::string name = full != nullptr ? full.get() : "Module";
  const size_t scope = name.rfind("::", name.find('<'));
  return scope == std::string::npos ? name : name.substr(scope + 2);
}

int64_t element_count(const NamedTensors& tensors) {
  int64_t count = 0;
  for (const auto& [name, tensor] : tensors) count += tensor.numel();
  return count;
}

// Swaps what is inside each storage, so that optimizers, tied weights and other handles all follow.
void convert(const State& state, const std::function<Tensor(const Tensor&)>& conversion) {
  std::vector<std::pair<Tensor, Tensor>> changes;
  for (const bool trained : {true, false}) {
    for (const auto& [name, tensor] : state.distinct(trained))
      changes.emplace_back(tensor, conversion(tensor.detach()));
  }
  synchronize();
  for (const auto& [tensor, converted] : changes) {
    Storage& old = *tensor.storage();
    Storage& fresh = *converted.storage();
    if (&old == &fresh) continue;
    settle(old);
    std::swap(old.backend, fresh.backend);
    std::swap(old.device, fresh.device);
    std::swap(old.dtype, fresh.dtype);
    std::swap(old.data, fresh.data);
    ++old.version;
    if (Tensor& gradient = leaf_of(tensor)->dense_grad(tensor.shape()); gradient.defined())
      gradient = conversion(gradient);
  }
}

void describe(const State& state, const std::string& heading, const std::string& indent, std::string& text) {
  text += indent + heading;
  const int64_t count = element_count(state.distinct(true));
  text += count > 0 ? message("  [{} parameters]\n", count) : "\n";
  const bool has_layers =
      std::any_of(state.entries.begin(), state.entries.end(), [](const auto& e) { return e.layer != nullptr; });
  for (const State::Entry& entry : state.entries) {
    if (entry.layer != nullptr)
      describe(*entry.layer, entry.name + ": " + entry.layer->label, indent + "  ", text);
    else if (has_layers || indent.empty())
      text += message("{}  {}: {}\n", indent, entry.name, entry.tensor.shape());
  }
}

void note(std::string& list, const std::string& item) { list += (list.empty() ? "" : ", ") + item; }

}  // namespace

Parameter& Parameter::operator=(const Parameter& other) {
  if (this == &other) return *this;
  const Leaf* leaf = defined() ? leaf_of(*this) : nullptr;
  require(leaf == nullptr || leaf->owner.expired() || leaf->rebindable || (other.defined() && leaf_of(other) == leaf),
          "=: its module would keep the old weight; use tie(a, b) to share one, or a.assign(b) to copy its values");
  Tensor::operator=(other);
  return *this;
}

Module::Module(std::string label) : state_(std::make_shared<State>()) { state_->label = std::move(label); }

Module& Module::operator=(const Module& other) {
  if (this == &other || state_ == other.state_) return *this;
  require(state_->parent.expired(), "=: its model would keep the old {}; use model.replace(member, layer)",
          state_->label);
  for (const State::Entry& entry : state_->entries) {  // the members are about to be assigned too
    if (entry.layer != nullptr && entry.layer->parent.lock() == state_) entry.layer->parent.reset();
    if (entry.layer == nullptr) leaf_of(entry.tensor)->rebindable = true;
  }
  state_ = other.state_;
  return *this;
}

void Module::attach(const std::string& name, const Module& layer, bool tied) {
  State& child = *layer.state_;
  if (child.label.empty()) child.label = class_name(layer);
  require(tied || child.parent.expired() || child.entries.empty(),
          "add: this {} has been added before, and copies of a layer share its weights; construct another for '{}', or "
          "use tie",
          child.label, name);
  bool cycle = &child == state_.get();
  child.walk([&](const std::string&, const State::Entry& entry) { cycle = cycle || entry.layer == state_; });
  require(!cycle, "add: '{}' contains the module that it is being added to", name);
  state_->insert({.name = name, .layer = layer.state_});
  if (child.parent.expired()) child.parent = state_;
  if (!state_->training) child.set_training(false);
  child.set_replaced(false);
}

void Module::swap_child(const Module& old_layer, const Module& new_layer) {
  auto& entries = state_->entries;
  const auto place =
      std::find_if(entries.begin(), entries.end(), [&](const auto& e) { return e.layer == old_layer.state_; }) -
      entries.begin();
  require(place < std::ssize(entries), "replace: this module did not add that layer; call replace on the one that did");
  attach(entries[place].name + " (new)", new_layer, false);
  entries[place].layer = new_layer.state_;
  entries.pop_back();
  old_layer.state_->parent.reset();
  old_layer.state_->set_replaced(true);
  state_->set_replaced(false);  // what was tied to the old layer is still in use
}

Parameter Module::add_tensor(const std::string& name, const Tensor& value, bool trained) {
  require(!trained || is_floating(value.dtype()), "add: '{}' is {} and cannot be trained; use add_buffer", name,
          value.dtype());
  state_->insert({.name = name, .tensor = value, .trained = trained});
  const Leaf* known = leaf_of(value);
  if (known == nullptr || known->owner.expired()) {
    // The caller's handle becomes the parameter, on a dense storage of its own.
    const Tensor own = Tensor::allocate(value.shape(), value.options());
    enqueue_copy("add", own, value);
    const auto leaf = std::make_shared<Leaf>();
    leaf->frozen = !trained;
    leaf->owner = state_;
    own.origin() = {leaf};
    value.state() = own.state();
  }
  return Parameter(value);
}

Parameter Module::add(const std::string& name, const Tensor& value) { return add_tensor(name, value, true); }
Parameter Module::add_buffer(const std::string& name, const Tensor& value) { return add_tensor(name, value, false); }

void Module::tie(const Parameter& follower, const Parameter& leader) {
  require(follower.shape() == leader.shape(), "tie: shapes {} and {} differ", follower.shape(), leader.shape());
  follower.state() = leader.state();
}

NamedTensors Module::named_parameters() const { return state_->distinct(true); }
NamedTensors Module::named_buffers() const { return state_->distinct(false); }
int64_t Module::parameter_count() const { return element_count(named_parameters()); }

std::vector<Tensor> Module::parameters() const {
  std::vector<Tensor> tensors;
  for (const auto& [name, tensor] : named_parameters()) tensors.push_back(tensor);
  return tensors;
}

StateDict Module::state_dict() const {
  StateDict state;
  state_->walk([&](const std::string& name, const State::Entry& entry) {
    if (entry.layer == nullptr) state[name] = entry.tensor.detach();
  });
  return state;
}

void Module::load_state_dict(StateDict state, LoadOptions options) const {
  const StateDict own = state_dict();
  std::set<const Storage*> targets;
  for (const auto& [name, target] : own) targets.insert(target.storage().get());
  std::map<const Storage*, std::pair<Tensor, Tensor>> writes;
  std::string missing;
  std::string extra;
  std::string wrong;
  for (const auto& [name, value] : state) {
    const auto found = own.find(name);
    if (found == own.end()) {
      note(extra, name);
      continue;
    }
    const Tensor& target = found->second;
    Tensor moved = value.detach().to(target.device());
    if (targets.contains(moved.storage().get())) moved = moved.clone();  // `state` is this module's own, reordered
    const auto [write, first] = writes.try_emplace(target.storage().get(), target, moved);
    const Tensor& earlier = write->second.second;
    if (value.shape() != target.shape()) {
      note(wrong, message("{} is {}, not {}", name, value.shape(), target.shape()));
    } else if (!first && earlier.shape() == moved.shape() && !((earlier == moved) | isnan(moved)).all().item<bool>()) {
      note(wrong, name + " differs from the weight that it is tied to");
    }
  }
  for (const auto& [name, target] : own) {
    if (!writes.contains(target.storage().get())) note(missing, name);
  }
  std::string problems = wrong;
  if (options.strict && !missing.empty()) problems += (problems.empty() ? "missing: " : "; missing: ") + missing;
  if (options.strict && !extra.empty())
    problems += (problems.empty() ? "not in the model: " : "; not in the model: ") + extra;
  require(problems.empty(), "load: {}", problems);

  synchronize();  // an unread error in the data would make the device skip these writes
  state.clear();
  for (auto& [storage, write] : writes) move_into(write.first, std::move(write.second));
  flush();
}

void Module::to(Device device) const {
  convert(*state_, [&](const Tensor& tensor) { return tensor.to(device); });
}

void Module::to(DType dtype) const {
  require(is_floating(dtype), "to: weights cannot be {}", dtype);
  convert(*state_, [&](const Tensor& tensor) { return is_floating(tensor.dtype()) ? tensor.to(dtype) : tensor; });
}

void Module::train(bool on) const { state_->set_training(on); }

bool Module::training() const {
  if (!state_->mode_was_read && !state_->mode_was_read.exchange(true)) {
    std::erase_if(mode_readers, [](const auto& reader) { return reader.expired(); });
    mode_readers.push_back(state_);
  }
  return state_->training;
}

void Module::freeze(bool on) const {
  for (const Tensor& parameter : parameters()) parameter.requires_grad_(!on);
}

void Module::zero_grad() const {
  for (const Tensor& parameter : parameters()) parameter.set_grad({});
}

std::string Module::summary() const {
  std::string text;
  describe(*state_, state_->label.empty() ? class_name(*this) : state_->label, "", text);
  text.pop_back();
  return text;
}

std::ostream& operator<<(std::ostream& out, const Module& module) { return out << module.summary(); }

// Training only a part of a model is fine, so the question is asked of the outermost module around each leaf.
void check_no_layer_is_left_out() {
  for (const std::weak_ptr<State>& reader : std::exchange(mode_readers, {})) {
    const auto root = outermost(reader.lock());
    if (root == nullptr || root->mode_was_set || !root->distinct(true).empty()) continue;
    fail(
        "step: {} is in no model, so eval() would miss it; write `layer = add(\"name\", layer)`, or call train() on it "
        "yourself",
        root->label.empty() ? "a layer with no weights" : root->label);
  }
  std::set<const State*> seen;
  for (const std::weak_ptr<Node>& reached : leaves_last_reached()) {
    const auto leaf = std::static_pointer_cast<Leaf>(reached.lock());
    if (leaf == nullptr || leaf->frozen) continue;
    const auto root = outermost(std::static_pointer_cast<State>(leaf->owner.lock()));
    if (root == nullptr || !seen.insert(root.get()).second) continue;
    const NamedTensors weights = root->distinct(true);
    const auto optimized = [](const auto& weight) { return leaf_of(weight.second)->optimized; };
    if (weights.empty() || std::any_of(weights.begin(), weights.end(), optimized)) continue;
    fail(
        "step: {} has gradients but is in no optimizer; write `layer = add(\"name\", layer)` in its model, or freeze() "
        "it",
        root->label.empty() ? message("the module with '{}'", weights[0].first) : root->label);
  }
}

}  // namespace heddle::nn
