// A checkpoint holds the weights under PyTorch's names, and everything else under names that start with "training/".
#include <heddle/autograd/ops/create.h>
#include <heddle/nn/train/checkpoint.h>
#include <heddle/nn/train/safetensors.h>
#include <heddle/tensor/check.h>
#include <heddle/tensor/random.h>

namespace heddle {
namespace {

constexpr const char* kVersionKey = "heddle_format_version";
constexpr const char* kVersion = "1";

void put(StateDict& all, const std::string& prefix, const StateDict& part) {
  for (const auto& [name, tensor] : part) all[prefix + name] = tensor;
}

// Removes the names that start with the prefix, and returns them without it.
StateDict take(StateDict& all, const std::string& prefix) {
  StateDict part;
  for (auto at = all.lower_bound(prefix); at != all.end() && at->first.starts_with(prefix); at = all.erase(at)) {
    part[at->first.substr(prefix.size())] = at->second;
  }
  return part;
}

std::vector<int64_t> integers(const StateDict& training, const char* name, int64_t count) {
  const auto found = training.find(name);
  require(found != training.end(), "it holds no {} state, so it cannot resume training", name);
  require(found->second.dtype() == DType::i64 && found->second.shape() == Shape{count}, "its {} state is damaged",
          name);
  return found->second.to_vector<int64_t>();
}

void restore(StateDict weights, const nn::Module& model, const TrainingState& state) {
  StateDict training = take(weights, "training/");
  Generator random = generator();
  if (state.optimizer != nullptr || state.loader != nullptr) {
    const auto saved = integers(training, "generator", 2);
    random = {static_cast<std::uint64_t>(saved[0]), static_cast<std::uint64_t>(saved[1])};
  }
  data::LoaderPosition position;
  if (state.loader != nullptr) {
    const auto saved = integers(training, "loader", 5);
    position = {static_cast<std::uint64_t>(saved[0]), saved[1], saved[2], saved[3], saved[4]};
  }

  // Each part loads whole or not at all. The weights go first, since their errors say most about a wrong file.
  StateDict before;
  if (state.optimizer != nullptr || state.loader != nullptr) {
    for (const auto& [name, weight] : model.state_dict()) before[name] = weight.clone();
  }
  model.load_state_dict(std::move(weights));
  try {
    if (state.loader != nullptr) state.loader->check(position);
    if (state.optimizer != nullptr) state.optimizer->load_state_dict(take(training, "optimizer/"));
  } catch (...) {
    model.load_state_dict(before);
    throw;
  }
  if (state.loader != nullptr) state.loader->seek(position);
  if (state.extra != nullptr) *state.extra = take(training, "extra/");
  generator() = random;
}

}  // namespace

void save(const std::string& path, const nn::Module& model, const TrainingState& state) {
  StateDict all = model.state_dict();
  require(take(all, "training/").empty(), "save: a weight's name starts with 'training/', which is reserved");
  if (state.optimizer != nullptr || state.loader != nullptr) {
    all["training/generator"] = tensor({generator().seed, generator().counter});
  }
  if (state.loader != nullptr) {
    const data::LoaderPosition at = state.loader->position();
    all["training/loader"] = tensor({static_cast<int64_t>(at.seed), at.epoch, at.batch, at.samples, at.batch_size});
  }
  if (state.optimizer != nullptr) put(all, "training/optimizer/", state.optimizer->state_dict());
  if (state.extra != nullptr) put(all, "training/extra/", *state.extra);
  // Hugging Face's loaders ask for the format.
  save_safetensors(path, all, {{"format", "pt"}, {kVersionKey, kVersion}});
}

void load(const std::string& path, const nn::Module& model, const TrainingState& state) {
  Safetensors file = load_safetensors(path);
  const std::string& version = file.metadata.try_emplace(kVersionKey, kVersion).first->second;
  require(version == kVersion, "load: {} has format version {}, and this Heddle reads version {}; use a newer Heddle",
          path, version, kVersion);
  try {
    restore(std::move(file.tensors), model, state);
  } catch (const DataError&) {
    throw;
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    std::string_view cause = error.what();
    if (cause.starts_with("load: ")) cause.remove_prefix(6);
    fail("load: {}: {}", path, cause);
  }
}

}  // namespace heddle
