// Groups, the step, and an optimizer's state as named tensors.
#include <heddle/autograd/node.h>
#include <heddle/autograd/ops/create.h>
#include <heddle/autograd/ops/index.h>
#include <heddle/autograd/ops/math.h>
#include <heddle/nn/optim/optimizer.h>
#include <heddle/tensor/check.h>

#include <cmath>

namespace heddle::optim {
namespace {

void check_rate(double lr) {
  require(lr >= 0 && std::isfinite(lr), "optimizer: the rate {} is negative or not finite", lr);
}

}  // namespace

const Tensor& ParameterState::operator[](const std::string& name) {
  Tensor& kept = tensors_[name];
  const TensorOptions options{widened(parameter_.dtype()), parameter_.device()};
  // The model may have moved since the last step, or the state may have come from a file.
  kept = kept.defined() ? kept.to(options.device).to(options.dtype) : zeros(parameter_.shape(), options);
  return kept;
}

void Optimizer::add_parameters(const std::vector<Tensor>& parameters, double lr, bool keep_grads) {
  check_rate(lr);
  require(!parameters.empty(), "optimizer: there are no parameters; a model's layers must be add()ed to it");
  std::map<const Leaf*, size_t> group_of;
  for (size_t group = 0; group < groups_.size(); ++group) {
    for (const ParameterState& state : groups_[group].parameters) group_of[leaf_of(state.parameter_)] = group;
  }
  Group added{{}, lr, keep_grads};
  for (const Tensor& parameter : parameters) {
    require(leaf_of(parameter) != nullptr,
            "optimizer: a tensor of shape {} is not a leaf; use detach().requires_grad_()", parameter.shape());
    const auto [known, first] = group_of.try_emplace(leaf_of(parameter), groups_.size());
    require(known->second == groups_.size(), "optimizer: a parameter of shape {} is in group {} already",
            parameter.shape(), known->second);
    if (first) added.parameters.emplace_back(parameter);
  }
  for (const Tensor& parameter : parameters) leaf_of(parameter)->optimized = true;
  groups_.push_back(std::move(added));
}

void Optimizer::zero_grad() {
  for (const Group& group : groups_) {
    for (const ParameterState& state : group.parameters) state.parameter_.set_grad({});
  }
}

void Optimizer::step() {
  if (!checked_) nn::check_no_layer_is_left_out();
  checked_ = true;
  bool any_gradient = false;
  bool all_frozen = true;
  for (const Group& group : groups_) {
    for (const ParameterState& state : group.parameters) {
      const Leaf& leaf = *leaf_of(state.parameter_);
      require(!leaf.replaced || leaf.has_grad(),
              "step: a layer was replaced after this optimizer was made; make a new one");
      any_gradient = any_gradient || leaf.has_grad();
      all_frozen = all_frozen && leaf.frozen;
    }
  }
  require(any_gradient || all_frozen,
          "step: no parameter has a gradient; call backward() before each step, and after zero_grad()");

  const NoGrad no_grad;
  for (size_t group = 0; group < groups_.size(); ++group) {
    const double rate = lr(group);
    check_rate(rate);
    for (ParameterState& state : groups_[group].parameters) {
      Leaf& leaf = *leaf_of(state.parameter_);
      if (!leaf.has_grad() || leaf.frozen) continue;
      ++state.step_;
      const Tensor& parameter = state.parameter_;
      if (!leaf.grad.defined() && is_plain_in_group(group)) {
        for (const auto& [indices, values] : leaf.rows) index_add_(parameter, 0, indices, values * -rate);
      } else {
        update_in_group(group, parameter, leaf.dense_grad(parameter.shape()), state, rate);
      }
      if (groups_[group].keep_grads) continue;
      leaf.rows.clear();
      leaf.grad = {};  // held by nobody, it can live in the plan's workspace, or never be stored at all
      leaf.spent = true;
    }
  }
  ++steps_;
  flush();
}

double Optimizer::lr(size_t group) const {
  require(group < groups_.size(), "lr: there is no group {}", group);
  return groups_[group].lr * (schedule_ ? schedule_(steps_) : 1);
}

void Optimizer::set_lr(double lr, std::optional<size_t> group) {
  check_rate(lr);
  require(group.value_or(0) < groups_.size(), "set_lr: there is no group {}", group.value_or(0));
  for (size_t i = 0; i < groups_.size(); ++i) {
    if (group.value_or(i) == i) groups_[i].lr = lr;
  }
}

// The names are "steps", "lr", "parameter_steps", and "state.N.NAME" for the N-th parameter over all the groups.
StateDict Optimizer::state_dict() const {
  StateDict saved;
  std::vector<double> rates;
  std::vector<int64_t> counts;
  for (const Group& group : groups_) {
    rates.push_back(group.lr);
    for (const ParameterState& state : group.parameters) {
      for (const auto& [name, kept] : state.tensors_) saved[message("state.{}.{}", counts.size(), name)] = kept;
      counts.push_back(state.step_);
    }
  }
  saved["steps"] = tensor(steps_);
  saved["lr"] = tensor(rates);
  saved["parameter_steps"] = tensor(counts);
  return saved;
}

void Optimizer::load_state_dict(const StateDict& state) {
  const StateDict own = state_dict();
  for (const char* name : {"steps", "lr", "parameter_steps"}) {
    require(state.contains(name), "load: the optimizer's state has no '{}'", name);
    require(state.at(name).shape() == own.at(name).shape(),
            "load: the optimizer's '{}' is {}, not {}; its groups or parameters differ", name, state.at(name).shape(),
            own.at(name).shape());
  }
  const auto rates = state.at("lr").to_vector<double>();
  const auto counts = state.at("parameter_steps").to_vector<int64_t>();
  std::vector<Group> groups = groups_;
  size_t index = 0;
  size_t used = 3;
  for (size_t group = 0; group < groups.size(); ++group) {
    check_rate(groups[group].lr = rates[group]);
    for (ParameterState& entry : groups[group].parameters) {
      const std::string prefix = message("state.{}.", index);
      entry.step_ = counts[index++];
      entry.tensors_.clear();
      for (auto saved = state.lower_bound(prefix); saved != state.end() && saved->first.starts_with(prefix);
           ++saved, ++used) {
        require(saved->second.shape() == entry.parameter_.shape(), "load: the optimizer's '{}' is {}, not {}",
                saved->first, saved->second.shape(), entry.parameter_.shape());
        entry.tensors_[saved->first.substr(prefix.size())] = saved->second.detach().clone();
      }
    }
  }
  require(used == state.size(), "load: {} tensors of the optimizer's state belong to no parameter",
          state.size() - used);
  steps_ = state.at("steps").item<int64_t>();
  groups_ = std::move(groups);
}

}  // namespace heddle::optim
