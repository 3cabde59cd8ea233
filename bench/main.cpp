// heddle-bench: Heddle's side of compare.py. It takes the command line of torch_bench.py and prints the same JSON
// lines.
#include <CLI/CLI.hpp>
#include <chrono>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>

#include "models.h"

namespace {

using namespace heddle;
using nlohmann::json;

constexpr int kCheckedSteps = 5;

// A model on its device, with its optimizer.
class Training {
 public:
  Training(const json& workload, Device device) : model(bench::make_model(workload)) {
    model.module.to(device);
    for (Tensor& input : model.batch) input = input.to(device);
    if (workload.at("optimizer") == "sgd") {
      optimizer_ = std::make_unique<optim::SGD>(model.module.parameters(), optim::SGDOptions{.lr = 1e-3});
    } else {
      optimizer_ = std::make_unique<optim::AdamW>(
          model.module.parameters(), optim::AdamWOptions{.lr = 1e-4, .weight_decay = workload.value("decay", 0.01)});
    }
  }

  Tensor step(const bench::Batch& batch) {
    optimizer_->zero_grad();
    Tensor loss = model.loss(batch);
    loss.backward();
    optimizer_->step();
    return loss;
  }

  bench::Model model;

 private:
  std::unique_ptr<optim::Optimizer> optimizer_;
};

Precision precision_of(const json& workload, Device device) {
  const std::string name = device.type == Device::Type::cuda ? workload.value("cuda_precision", "f32") : "f32";
  if (name == "f32") return Precision::f32;
  return name == "tf32" ? Precision::tf32 : Precision::bf16;
}

void check(json workload, Device device, const std::string& case_path, const std::string& result_path) {
  workload.update({{"dropout", 0.0}, {"decay", 1.0}});
  const StateDict given = load_safetensors(case_path).tensors;
  Training training(workload, device);
  StateDict weights;
  for (const auto& [name, weight] : training.model.module.state_dict()) weights[name] = given.at("weight." + name);
  training.model.module.load_state_dict(weights);

  std::vector<Tensor> losses;
  for (int step = 0; step < kCheckedSteps; ++step) {
    bench::Batch batch;
    for (const Tensor& input : training.model.batch) {
      const std::string name = "input." + std::to_string(step) + "." + std::to_string(batch.size());
      batch.emplace_back(zeros_like(input)).assign(given.at(name).to(device));
    }
    losses.push_back(training.step(batch).detach());
  }
  StateDict result{{"losses", stack(losses)}};
  for (const auto& [name, weight] : training.model.module.state_dict()) result["weight." + name] = weight;
  save_safetensors(result_path, result);
}

// The median of seven rounds, after a warm-up.
json measure(const json& workload, Device device, double seconds) {
  Training training(workload, device);
  synchronize();
  const auto seconds_for = [&](int64_t steps) {
    const auto start = std::chrono::steady_clock::now();
    for (int64_t i = 0; i < steps; ++i) training.step(training.model.batch);
    synchronize();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  const double first = seconds_for(1);
  seconds_for(5);
  const int64_t count = std::max<int64_t>(1, static_cast<int64_t>(seconds / 7 / (seconds_for(3) / 3)));
  std::array<double, 7> rounds{};
  for (double& round : rounds) round = 1e3 * seconds_for(count) / static_cast<double>(count);
  std::sort(rounds.begin(), rounds.end());
  return {{"step_ms", rounds[3]}, {"min_ms", rounds[0]}, {"first_step_s", first}};
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::string> names;
  std::vector<std::string> mode_names{"default"};
  std::vector<std::string> check_paths;
  std::string workloads_path = HEDDLE_WORKLOADS;
  std::string device_name = "best";
  double seconds = 2;
  CLI::App app("Times a training step of each workload, and prints one JSON line for each workload and mode.");
  app.add_option("names", names, "Workloads to run (default: all that Heddle has a model for)");
  app.add_option("--workloads", workloads_path, "Their definitions")->check(CLI::ExistingFile);
  app.add_option("--device", device_name, "cpu, cuda or best");
  app.add_option("--seconds", seconds, "Time to spend on each measurement")->check(CLI::PositiveNumber);
  app.add_option("--modes", mode_names, "default, immediate, or both with a comma")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember({"default", "immediate"}));
  app.add_option("--check", check_paths, "CASE RESULT: time nothing, but run a case that compare.py wrote")
      ->expected(2)
      ->allow_extra_args(false);
  CLI11_PARSE(app, argc, argv);

  const Device device = Device::parse(device_name);
  const json workloads = json::parse(std::ifstream(workloads_path));
  if (names.empty()) {
    for (const auto& [name, workload] : workloads.items()) {
      if (bench::has_model(workload)) names.push_back(name);
    }
  }
  for (const std::string& name : names) {
    if (!workloads.contains(name)) throw Error("there is no workload '" + name + "' in " + workloads_path);
    const WithPrecision precision(precision_of(workloads[name], device));
    for (const std::string& mode : mode_names) {
      const Immediate immediate(mode == "immediate");
      if (!check_paths.empty()) {
        check(workloads[name], device, check_paths[0], check_paths[1]);
        return 0;
      }
      json row = measure(workloads[name], device, seconds);
      row.update({{"workload", name}, {"system", "heddle"}, {"device", to_string(device)}, {"mode", mode}});
      std::cout << row << std::endl;
    }
  }
} catch (const std::exception& error) {
  std::cerr << "heddle-bench: " << error.what() << '\n';
  return 1;
}
