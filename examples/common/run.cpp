// The run's folder and its files, and when each of them is written.
#include "run.h"

#include <heddle/autograd/graph.h>
#include <heddle/autograd/ops/create.h>
#include <heddle/autograd/ops/math.h>
#include <heddle/nn/train/chart.h>
#include <heddle/tensor/check.h>

#include <atomic>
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
constexpr double kSecondsBetweenSaves = 60;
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
  if (flags.resume) return numbered(latest);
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
  folder_ = choose_folder(flags);
  const bool taken = fs::exists(path(kCheckpoint));
  require(!taken || flags.resume || flags.overwrite,
          "{} holds an earlier run; add --resume or --overwrite, or choose another --out", folder_);
  if (taken && flags.resume) resume();
  if (flags.lr) optimizer.set_lr(*flags.lr);
  first_step_ = optimizer.steps();
  log_.emplace(folder_, train::SummaryOptions{.purge_step = taken && flags.resume ? first_step_ + 1 : 0});

  fmt::print("{}: {} parameters on {}, {} steps an epoch, results in {}\n", flags.name, model.parameter_count(),
             to_string(flags.device), loader.size(), folder_);
  if (flags.resume) fmt::print("{} at step {}\n", taken ? "resuming" : "no checkpoint yet: starting", first_step_);
  handle_signals([](int signal) { caught_signal = signal; });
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
  const bool trained = progress_.has_value() && steps > first_step_;
  progress_.reset();
  record_loss();
  if (finished || (trained && epoch_of(steps) % options_.evaluate_every == 0)) report();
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
  recent_loss_.add(loss, samples);
  progress_->advance();
  if (steps % std::clamp<int64_t>(length_ / kLossPoints, 1, 1000) == 0) record_loss();
  if (const int signal = caught_signal) {
    save();
    throw Stop{message("stopped, and saved at step {}; add --resume to go on", steps), 128 + signal};
  }
  if (now() - saved_ > kSecondsBetweenSaves) save();
  return steps < last_step_;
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
    if (std::isnan(value)) diverged(name.c_str());
    show(name, value);
  }
  fmt::print("{}  ({:.1f} s)\n", line, now() - started_);
}

void Run::diverged(const char* what) const {
  fail("{} is not finite at step {}, so the run stops without saving; try a lower --lr", what, optimizer_.steps());
}

void Run::save() {
  record_loss();
  for (const Tensor& weight : model_.parameters()) {
    if (!isfinite(weight.detach()).all().item<bool>()) diverged("a weight");
  }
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
  heddle::save(path("model.safetensors"), model_);
  train::save_chart(path("loss.svg"), curves, {.title = flags_.name, .x_label = "step", .y_label = "loss"});
  data::write_file(path("metrics.json"), metrics.dump(2) + "\n");
  saved_ = now();
}

}  // namespace example
