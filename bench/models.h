// The benchmark's models, as torch_bench.py defines them, built from a workload's numbers.
#pragma once

#include <heddle/heddle.h>

#include <functional>
#include <nlohmann/json_fwd.hpp>

namespace bench {

// One entry of workloads.json.
class Workload {
 public:
  explicit Workload(const nlohmann::json& fields) : fields_(&fields) {}

  int64_t operator[](const char* key) const;
  std::vector<int64_t> list(const char* key) const;
  double real(const char* key, double otherwise) const;
  std::string text(const char* key, const char* otherwise = "") const;

 private:
  const nlohmann::json* fields_;
};

using Batch = std::vector<heddle::Tensor>;

struct Model {
  heddle::nn::Module module;
  std::function<heddle::Tensor(const Batch&)> loss;
  Batch batch;  // a random one, laid out in memory as the model's loader would give it
};

// Empty for a workload that is not a model.
std::function<Model()> model_maker(const Workload& w);
// Empty for one that is not attention. A case to check brings its own table of random blocks.
std::optional<heddle::attention::Variant> attention_of(const Workload& w, const heddle::Tensor& blocks = {});

}  // namespace bench
