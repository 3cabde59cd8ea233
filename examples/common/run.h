// Run: what surrounds an example's training loop. It keeps the run's folder, shows progress, evaluates, logs, saves
// and resumes, and leaves the loop itself to the example.
#pragma once

#include <heddle/nn/train/checkpoint.h>
#include <heddle/nn/train/mean.h>
#include <heddle/nn/train/progress.h>
#include <heddle/nn/train/tensorboard.h>

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "flags.h"

namespace example {

using Metrics = std::map<std::string, double>;

// Seconds on a steady clock.
double now();

// --out, or else a new one of runs/NAME, runs/NAME-2, and so on; with --resume, the latest of those.
std::string choose_folder(const Flags& flags);

struct RunOptions {
  std::int64_t epochs = 1;              // when the flags give no length
  std::function<Metrics()> evaluate{};  // called in eval mode, with no gradients
  std::int64_t evaluate_every = 1;      // epochs
};

class Run {
 public:
  // Loads the checkpoint or the weights that the flags ask for.
  Run(const Flags& flags, const heddle::nn::Module& model, heddle::optim::Optimizer& optimizer,
      heddle::data::DataLoader& loader, RunOptions options);

  // The steps that a schedule should span.
  std::int64_t length() const { return length_; }
  // Closes the epoch before, if there was one. At the end it saves the results and returns false.
  bool next_epoch();
  // Follows each optimizer step, with the mean loss over that many samples. Returns false after the last step.
  bool step(const heddle::Tensor& loss, std::int64_t samples);
  // Shows and saves what is measured only once, after the last epoch.
  void add_results(const Metrics& results);
  // A file in the run's folder.
  std::string path(const std::string& name) const { return folder_ + "/" + name; }

 private:
  void resume();
  void record(const std::string& name, double value);
  void record_loss();
  void report();
  void save();
  [[noreturn]] void diverged(const char* what) const;
  std::int64_t epoch_of(std::int64_t steps) const { return (steps + loader_.size() - 1) / loader_.size(); }

  const Flags& flags_;
  heddle::nn::Module model_;
  heddle::optim::Optimizer& optimizer_;
  heddle::data::DataLoader& loader_;
  RunOptions options_;
  std::string folder_;
  std::int64_t length_, last_step_;
  std::int64_t first_step_ = 0;
  double started_, saved_;

  std::map<std::string, std::map<std::int64_t, double>> history_;  // by name, then by step
  heddle::train::Mean recent_loss_, epoch_loss_;
  std::optional<heddle::train::SummaryWriter> log_;
  std::optional<heddle::train::Progress> progress_;
};

}  // namespace example
