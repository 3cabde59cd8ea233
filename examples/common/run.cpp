// The run's folder and its files, and when each of them is written.
#include "run.h"

#include <heddle/autograd/graph.h>
#include <heddle/autograd/ops/create.h>
#include <heddle/autograd/ops/math.h>
#include <heddle/nn/train/chart.h>
#include <heddle/tensor/check.h>
#include <sys/file.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <nlohmann/json.hpp>

namespace example {
namespace {

using namespace heddle;
namespace fs = std::filesystem;

constexpr const char* kCheckpoint = "checkpoint.safetensors";
constexpr const char* kModel = "model.safetensors";
constexpr double kSecondsBetweenEpochSaves = 2;  // saving after each of many short epochs would outweigh them
constexpr int64_t kLossPoints = 200;

std::atomic<int> caught_signal = 0;

void handle_signals(void (*handler)(int)) {
  std::signal(SIGINT, handler);
  std::signal(SIGTERM, handler);
}

}  // namespace

std::string choose_folder(const Flags& flags) {
  if (!flags.out.empty()) {
    data::make_folders(flags.out, "--out");
    return flags.out;
  }
  const auto numbered = [&](int n) { return "runs/" + flags.name + (n > 1 ? message("-{}", n) : ""); };
  int latest = 0;
  std::error_code no_runs_yet;
  for (const auto& entry : fs::directory_iterator("runs", no_runs_yet)) {
    const std::string folder = entry.path();
    const int n = std::max(1, std::atoi(folder.c_str() + folder.rfind('-') + 1));
    if (folder == numbered(n)) latest = std::max(latest, n);
  }
  if (flags.resume && latest > 0) return numbered(latest);
  while (!fs::create_directories(numbered(latest + 1))) ++latest;  // another run may be starting too
  return numbered(latest + 1);
}

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

Run::Run(const Flags& flags, const nn::Module& model, optim::Optimizer& optimizer, data::DataLoader& loader,
         RunOptions options)
    : flags_(flags),
      model_(model),
      optimizer_(optimizer),
      loader_(loader),
      options_(std::move(options)),
      length_(flags.steps && !flags.epochs ? *flags.steps : flags.epochs.value_or(options_.epochs) * loader.size()),
      last_step_(std::min(length_, flags.steps.value_or(length_))),
      started_(now()),
      saved_(started_) {
  if (!flags.weights.empty()) load(flags.weights, model);
  if (leads_) claim_folder();
  folder_ = parallel::broadcast(world_, folder_);
  const bool resuming = flags.resume && fs::exists(path(kCheckpoint));
  if (resuming) resume();
  if (flags.overwrite) saved_ = -INFINITY;  // save at once, or after a kill --resume would go on with the earlier run
  if (flags.lr) optimizer.set_lr(*flags.lr);
  together_.emplace(model, loader);
  if (leads_) log_.emplace(folder_, train::SummaryOptions{.purge_step = resuming ? optimizer.steps() + 1 : 0});

  fmt::print("{}: {} parameters on {}, {} steps an epoch, results in {}\n", flags.name, model.parameter_count(),
             to_string(flags.device), loader.size(), folder_);
  if (flags.resume)
    fmt::print("{} at step {}\n", resuming ? "resuming" : "no checkpoint yet: starting", optimizer.steps());
  handle_signals([](int signal) { caught_signal = signal; });
}

void Run::claim_folder() {
  folder_ = choose_folder(flags_);
  // Two runs would write into each other's checkpoints. The lock ends with the process, however that ends, and a file
  // system that has no locks is no error.
  lock_.reset(std::fopen(folder_.c_str(), "re"));
  const bool busy = lock_ != nullptr && flock(fileno(lock_.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  require(!busy, "{} is in use by a run that has not ended; stop that one, or choose another --out", folder_);
  if (flags_.overwrite) return;
  if (fs::exists(path(kCheckpoint))) {
    require(flags_.resume, "{} holds an earlier run; add --resume or --overwrite, or choose another --out", folder_);
  } else {
    require(!fs::exists(path(kModel)),
            "{} holds a model but no checkpoint; start from it with --weights {} and another --out, or use --overwrite",
            folder_, path(kModel));
  }
}

void Run::resume() {
  StateDict extra;
  load(path(kCheckpoint), model_, {&optimizer_, &loader_, &extra});
  for (const auto& [name, saved] : extra) {
    const auto pairs = saved.to_vector<double>();
    for (size_t i = 0; i + 1 < pairs.size(); i += 2) {
      const auto count = static_cast<int64_t>(pairs[i]);
      if (name == "epoch_loss")
        epoch_loss_.add(pairs[i + 1], count);
      else
        history_[name][count] = pairs[i + 1];
    }
  }
}

bool Run::next_epoch() {
  const int64_t steps = optimizer_.steps();
  const bool finished = steps >= last_step_;
  if (!leads_) {
    if (finished) throw Stop{"", 0};
    model_.train();
    return true;
  }
  progress_.reset();
  record_loss();
  // Also for a resumed run that was saved between an epoch's last step and its report.
  const bool unreported = steps % loader_.size() == 0 && epoch_loss_.count() > 0;
  if (finished || (unreported && epoch_of(steps) % options_.evaluate_every == 0)) report();
  if (steps % loader_.size() == 0) epoch_loss_ = {};
  if (finished || now() - saved_ > kSecondsBetweenEpochSaves) save();

  model_.train(!finished);
  if (finished) {
    handle_signals(SIG_DFL);
    return false;
  }
  const int64_t before = steps - steps % loader_.size();
  progress_.emplace(message("epoch {}/{}", epoch_of(steps + 1), epoch_of(last_step_)),
                    std::min(loader_.size(), last_step_ - before), steps - before);
  return true;
}

bool Run::step(const Tensor& loss, int64_t samples) {
  const int64_t steps = optimizer_.steps();
  if (leads_) {
    recent_loss_.add(loss, samples);
    progress_->advance();
    if (steps % std::clamp<int64_t>(length_ / kLossPoints, 1, 1000) == 0) record_loss();
    if (now() - saved_ > flags_.save_every) save();
  }
  if (parallel::any(world_, caught_signal != 0)) {
    if (leads_) save();
    parallel::any(world_, true);  // a rank that left now would have mpirun kill the one that is saving
    throw Stop{leads_ ? message("stopped, and saved at step {}; add --resume to go on", steps) : "",
               128 + (caught_signal != 0 ? caught_signal.load() : SIGTERM)};
  }
  return steps < last_step_;
}

void Run::write(const std::string& name, const std::string& text) const {
  if (leads_) data::write_file(path(name), text);
}

void Run::add_results(const Metrics& results) {
  for (const auto& [name, value] : results) {
    record(name, value);
    fmt::print("{} {:.4f}\n", name, value);
  }
  save();
}

void Run::record(const std::string& name, double value) {
  const int64_t steps = optimizer_.steps();
  if (history_[name].insert_or_assign(steps, value).second) log_->scalar(name, value, steps);
}

void Run::record_loss() {
  if (recent_loss_.count() == 0) return;
  const double loss = recent_loss_.value();
  if (!std::isfinite(loss)) diverged("the loss");
  epoch_loss_.add(loss, recent_loss_.count());
  recent_loss_ = {};
  record("loss", loss);
  if (progress_) progress_->note(message("loss {:.4f}", loss));
}

void Run::report() {
  std::string line = message("epoch {:<3} step {:<6}", epoch_of(optimizer_.steps()), optimizer_.steps());
  const auto show = [&](const std::string& name, double value) {
    record(name, value);
    line += message("  {} {:.4f}", name, value);
  };
  if (epoch_loss_.count() > 0) show("train_loss", epoch_loss_.value());
  const NoGrad no_grad;
  model_.eval();
  for (const auto& [name, value] : options_.evaluate ? options_.evaluate() : Metrics{}) {
    if (name.ends_with("loss") ? !std::isfinite(value) : std::isnan(value)) diverged(name.c_str());
    show(name, value);
  }
  fmt::print("{}  ({:.1f} s)\n", line, now() - started_);
}

void Run::diverged(const char* what) const {
  fail("{} is not finite at step {}, so the run stops without saving; try a lower --lr", what, optimizer_.steps());
}

// The loss shows none of these until a step later, or never: an infinite moment freezes its weight for good.
void Run::check_finite() const {
  const auto finite = [](const Tensor& x) { return isfinite(x.detach()).all().item<bool>(); };
  for (const auto& [name, weight] : model_.named_parameters()) {
    if (!finite(weight)) diverged(name.c_str());
  }
  for (const auto& [name, buffer] : model_.named_buffers()) {
    if (!finite(clamp_min(buffer, 0))) diverged(name.c_str());  // a mask may hold -inf
  }
  for (const auto& [name, state] : optimizer_.state_dict()) {
    if (!finite(state)) diverged("the optimizer's state");
  }
}

void Run::save() {
  record_loss();
  check_finite();
  StateDict extra;
  std::vector<train::Curve> curves;
  nlohmann::json metrics{
      {"example", flags_.name},      {"device", to_string(flags_.device)},     {"parameters", model_.parameter_count()},
      {"steps", optimizer_.steps()}, {"epochs", epoch_of(optimizer_.steps())}, {"seconds", now() - started_}};
  for (const auto& [name, points] : history_) {
    std::vector<double> pairs;
    for (const auto& [step, value] : points) pairs.insert(pairs.end(), {static_cast<double>(step), value});
    extra[name] = tensor(pairs, {std::ssize(points), 2});
    metrics[name] = pairs.back();
    if (name.ends_with("loss") && name != "train_loss") curves.push_back({name, {points.begin(), points.end()}});
  }
  if (epoch_loss_.count() > 0) {
    extra["epoch_loss"] = tensor(std::vector{static_cast<double>(epoch_loss_.count()), epoch_loss_.value()});
  }
  heddle::save(path(kCheckpoint), model_, {&optimizer_, &loader_, &extra});
  heddle::save(path(kModel), model_);
  train::save_chart(path("loss.svg"), curves, {.title = flags_.name, .x_label = "step", .y_label = "loss"});
  data::write_file(path("metrics.json"), metrics.dump(2) + "\n");
  saved_ = now();
}

}  // namespace example
