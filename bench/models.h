// The benchmark's models, as torch_bench.py defines them, built from a workload's numbers.
#pragma once

#include <heddle/heddle.h>

#include <functional>
#include <nlohmann/json_fwd.hpp>

namespace bench {

using Batch = std::vector<heddle::Tensor>;

struct Model {
  heddle::nn::Module module;
  std::function<heddle::Tensor(const Batch&)> loss;
  Batch batch;  // a random one, laid out in memory as the model's loader would give it
};

bool has_model(const nlohmann::json& workload);
Model make_model(const nlohmann::json& workload);

}  // namespace bench
