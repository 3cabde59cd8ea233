// The checks that every attention variant must pass: its oracle, no leak from the future, padding, and decoding.
#include "support/everywhere.h"
#include "table.h"

namespace heddle::test {
namespace {

constexpr int64_t kHeads = 2;
constexpr int64_t kWidth = 8;
constexpr Tolerance kRounding{.ulps = 256, .least_scale = 1};

// Calls check(entry, causal) for each form of each variant. The simulated GPU compiles every new kernel, so it takes
// only those variants that reach a part of it which the op table does not.
template <class Check>
void each_form(int64_t block, int64_t max_length, const Check& check) {
  for (const VariantCase& entry : variant_cases(block, max_length)) {
    if (is_simulated() && entry.name != "efficient" && entry.name != "bigbird") continue;
    for (const bool causal : {false, true}) {
      if (!entry.variant.has_form(causal)) continue;
      INFO(entry.name << (causal ? ", causal" : ", two-sided") << ", block " << block);
      manual_seed(1);
      check(entry, causal);
    }
  }
}

// Weights that start as zeros or as a plain mean would hide mistakes.
void unsettle(const nn::Module& module) {
  for (const Tensor& weight : module.parameters()) weight.assign(weight.detach() + 0.2 * (rand(weight.shape()) - 0.5));
  module.eval();
}

std::vector<Tensor> with_gradients_of(const Tensor& output, const std::vector<Tensor>& leaves, const Tensor& upstream) {
  std::vector<Tensor> all = grad(output, leaves, {.upstream = upstream.to(output.device()), .allow_unused = true});
  for (size_t i = 0; i < all.size(); ++i) all[i] = all[i].defined() ? all[i] : zeros_like(leaves[i]);
  all.push_back(output.detach());
  for (Tensor& x : all) x = x.to(Device::cpu()).to(DType::f32);
  return all;
}

void check_against_oracle(const VariantCase& entry, bool causal, int64_t length, int64_t kv_heads) {
  INFO(length << " tokens, " << kv_heads << " heads of keys");
  const auto mechanism = entry.variant({kWidth, kHeads, kv_heads, kWidth / kHeads});
  unsettle(*mechanism);
  const Shape keys{1, kv_heads, length, kWidth / kHeads};
  std::vector<Tensor> own;
  std::vector<Tensor> exact;
  for (const Shape& shape : {Shape{1, length, kWidth}, keys.with(1, kHeads), keys, keys}) {
    const Tensor values = randn(shape);
    own.push_back(values.to(device_under_test()).detach().requires_grad_());
    exact.push_back(values.to(DType::f64).requires_grad_());
  }
  const auto repeated = [&](const Tensor& x) { return repeat_interleave(x, kHeads / kv_heads, 1); };
  Plain plain{exact[0], exact[1], repeated(exact[2]), repeated(exact[3]), {}, causal};
  for (const auto& [name, buffer] : mechanism->named_buffers()) plain.weights[name] = buffer.to(DType::f64);
  for (const auto& [name, weight] : mechanism->named_parameters()) {
    exact.push_back(plain.weights[name] = weight.detach().to(DType::f64).requires_grad_());
    own.push_back(weight);
  }
  mechanism->to(device_under_test());
  const Tensor upstream = randn(keys.with(1, kHeads));
  CHECK(matches(with_gradients_of((*mechanism)({own[0], own[1], own[2], own[3], causal}, {}), own, upstream),
                with_gradients_of(entry.oracle(plain), exact, upstream), kRounding));
}

void check_awkward_lengths(int64_t block) {
  each_form(block, 3 * block + 6, [&](const VariantCase& entry, bool causal) {
    for (const int64_t length : {int64_t{1}, block - 1, block, block + 1}) {
      if (!is_simulated()) check_against_oracle(entry, causal, length, kHeads);
    }
    check_against_oracle(entry, causal, 3 * block + 5, block < 64 ? 1 : kHeads);
  });
}

// Two layers, with grouped queries and rotary positions where the variant can have them.
nn::TransformerEncoder stack_of(const VariantCase& entry, Device device = device_under_test()) {
  const bool rotary = entry.name != "xl" && entry.name != "compressive";
  nn::TransformerEncoder stack(
      kWidth, kHeads, 2,
      {.layer = {
           .hidden = 8, .dropout = 0, .attention = entry.variant, .kv_heads = 1, .rotary_base = rotary ? 100.0 : 0}});
  unsettle(stack);
  stack.to(device);
  return stack;
}

Tensor tokens(int64_t batch, int64_t length) { return randn({batch, length, kWidth}).to(device_under_test()); }

void check_decoding(int64_t block, int64_t length) {
  each_form(block, length + 4, [&](const VariantCase& entry, bool causal) {
    if (!causal) return;
    const NoGrad no_grad;
    const auto stack = stack_of(entry);
    for (const int64_t start : {int64_t{0}, block - 1}) {
      INFO("the second sample starts at " << start);
      Tensor x = tokens(2, length);
      Tensor starts = start > 0 ? tensor({int64_t{0}, start}, x.device()) : Tensor();
      Tensor expected = stack(x, {.causal = true, .starts = starts});
      nn::Cache cache;
      // A prompt, single tokens, three at once, and a change of beams on the way.
      for (int64_t count = block + 1; cache.length() < length; count = cache.length() == block + 3 ? 3 : 1) {
        const int64_t first = cache.length();
        const Tensor y = stack(x.narrow(1, first, count), {.causal = true, .starts = starts, .cache = &cache});
        const int64_t padding = std::max<int64_t>(start - first, 0);
        INFO("from token " << first);
        REQUIRE(matches(y.slice(1, padding), expected.narrow(1, first, count).slice(1, padding), kRounding));
        cache.advance(count);
        if (cache.length() != 2 * block + 3) continue;
        const Tensor beams = tensor({1, 0, 1}, x.device());
        cache.reorder(beams);
        for (Tensor* rows : {&x, &expected, &starts}) *rows = rows->defined() ? (*rows)[beams] : Tensor();
      }
    }
  });
}

}  // namespace

TEST_CASE("each variant and its gradients match a dense f64 oracle, at awkward lengths", "[variants]") {
  check_awkward_lengths(4);
}

TEST_CASE("each variant matches its oracle with blocks as large as the kernel's tiles", "[variants][large]") {
  check_awkward_lengths(64);
}

TEST_CASE("each variant's gradients match finite differences", "[variants][large]") {
  each_form(4, 16, [](const VariantCase& entry, bool causal) {
    if (entry.name == "compressive") return;  // its slots are detached on purpose
    const auto stack = stack_of(entry, Device::cpu());
    stack.to(DType::f64);
    std::vector<Tensor> leaves = stack.parameters();
    const Tensor x = leaves.emplace_back(randn({1, 11, kWidth}, {DType::f64}).requires_grad_());
    const Tensor upstream = randn_like(x);
    const auto loss = [&] { return (stack(x, {.causal = causal}) * upstream).sum(); };
    // One step, in a random direction through all of them, that is too short to change a discrete choice.
    constexpr double kStep = 1e-7;
    const Tensor before = loss();
    const std::vector<Tensor> gradients = grad(before, leaves);
    double slope = 0;
    for (size_t i = 0; i < leaves.size(); ++i) {
      const Tensor direction = randn_like(leaves[i]);
      slope += (direction * gradients[i]).sum().item<double>();
      leaves[i].assign(leaves[i].detach() + kStep * direction);
    }
    CHECK(std::abs((loss() - before).item<double>() / kStep - slope) < 1e-3 * (1 + std::abs(slope)));
  });
}

TEST_CASE("no causal variant lets later tokens change earlier outputs", "[variants][large]") {
  for (const int64_t block : {4, 64}) {
    const int64_t length = 3 * block + 5;
    each_form(block, length + 4, [&](const VariantCase& entry, bool causal) {
      if (!causal) return;
      const auto stack = stack_of(entry);
      const Tensor x = tokens(2, length);
      const Tensor y = stack(x, {.causal = true});
      for (const int64_t kept : {int64_t{1}, block - 1, block, block + 1, 2 * block + 2}) {
        INFO("the first " << kept);
        const Tensor prefix = x.slice(1, 0, kept);
        const Tensor replaced = cat({prefix, 30 * tokens(2, length - kept)}, 1);
        CHECK(matches(stack(prefix, {.causal = true}), y.slice(1, 0, kept), kRounding));
        CHECK(matches(stack(replaced, {.causal = true}).slice(1, 0, kept), y.slice(1, 0, kept), kRounding));
      }
    });
  }
}

TEST_CASE("in each variant a sample alone equals that sample in a padded batch", "[variants][large]") {
  for (const int64_t block : {4, 64}) {
    const int64_t length = 3 * block + 5;
    each_form(block, length + 4, [&](const VariantCase& entry, bool causal) {
      const auto stack = stack_of(entry);
      const std::vector<int64_t> lengths{length, 1, block - 1, 2 * block + 1, 0};
      const Tensor sizes = tensor(lengths, device_under_test());
      for (const bool left : {false, true}) {
        INFO((left ? "on the left" : "on the right"));
        const Tensor x = tokens(5, length).requires_grad_();
        const Tensor y = stack(
            x, {.causal = causal, .lengths = left ? Tensor() : sizes, .starts = left ? length - sizes : Tensor()});
        for (int64_t sample = 1; sample < 4; ++sample) {
          const auto real = [&](const Tensor& all) {
            return all.narrow(0, sample, 1).narrow(1, left ? length - lengths[sample] : 0, lengths[sample]);
          };
          const Tensor upstream = tokens(1, lengths[sample]);
          const auto results = [&](const Tensor& out) {
            return std::vector{out.detach(), grad(out, {x}, {.upstream = upstream, .retain_graph = true})[0]};
          };
          CHECK(matches(results(real(y)), results(stack(real(x), {.causal = causal})), kRounding));
        }
      }
    });
  }
}

TEST_CASE("each variant decodes step by step to what it gives in parallel", "[variants][large]") {
  check_decoding(4, 45);
  check_decoding(64, 140);
}

TEST_CASE("each variant goes on from a copy of its cache, in long calls and after long padding", "[variants][large]") {
  each_form(4, 200, [](const VariantCase& entry, bool causal) {
    if (!causal || entry.variant.traits.added_tokens > 0) return;
    const NoGrad no_grad;
    const auto stack = stack_of(entry);
    const Tensor x = tokens(2, 170);
    const Tensor starts = tensor({0, 25}, x.device());
    nn::Cache cache;
    stack(x.slice(1, 0, 20), {.causal = true, .starts = starts, .cache = &cache});
    cache.advance(20);
    nn::Cache copy = cache;
    stack(tokens(2, 3), {.causal = true, .starts = starts, .cache = &cache});
    CHECK(matches(stack(x.slice(1, 20), {.causal = true, .starts = starts, .cache = &copy}).slice(1, 5),
                  stack(x, {.causal = true, .starts = starts}).slice(1, 25), kRounding));
  });
}

TEST_CASE("a NaN in the padding reaches no variant's results or gradients", "[variants][large]") {
  each_form(4, 16, [](const VariantCase& entry, bool causal) {
    const nn::MultiheadAttention layer(kWidth, kHeads, {.attention = entry.variant});
    layer.to(device_under_test());
    for (const bool left : {false, true}) {
      const Tensor x = tokens(1, 9).requires_grad_();
      const Tensor size = tensor({left ? 3 : 9}, x.device());
      const Tensor y = layer(pad(x, {0, 0, left ? 3 : 0, left ? 0 : 3}, {.value = kNan}),
                             {.causal = causal, .lengths = left ? Tensor() : size, .starts = left ? size : Tensor()});
      CHECK(isfinite(grad(square(y).sum(), {x})[0]).all().item<bool>());
    }
  });
}

TEST_CASE("a variant that forgets has a cache that stops growing", "[variants][large]") {
  each_form(4, 300, [](const VariantCase& entry, bool causal) {
    if (!causal) return;
    const NoGrad no_grad;
    const auto stack = stack_of(entry);
    const auto bytes_after = [&](int64_t prompt, int64_t steps) {
      nn::Cache cache;
      for (int64_t count = prompt; cache.length() < prompt + steps; count = 1) {
        stack(tokens(1, count), {.causal = true, .cache = &cache});
        cache.advance(count);
      }
      return cache.bytes();
    };
    CHECK((bytes_after(140, 150) <= bytes_after(70, 1)) == entry.bounded_cache);
  });
}

TEST_CASE("each variant trains every weight, with dropout and in bf16", "[variants][large]") {
  each_form(4, 24, [](const VariantCase& entry, bool causal) {
    const nn::TransformerEncoder stack(kWidth, kHeads, 1, {.layer = {.hidden = 8, .attention = entry.variant}});
    stack.to(device_under_test());
    const Tensor x = tokens(2, 17);
    const nn::Context context{.causal = causal, .lengths = tensor({17, 6}, x.device())};
    for (const Precision precision : {Precision::f32, Precision::bf16}) {
      const WithPrecision mode(precision);
      stack.zero_grad();
      for (const Tensor& y : {stack(x, context), stack(x, context)}) (y * x).sum().backward();
      for (const auto& [name, weight] : stack.named_parameters()) {
        INFO(name);
        REQUIRE(weight.grad().defined());
        CHECK(isfinite(weight.grad()).all().item<bool>());
        CHECK((weight.grad() != 0).any().item<bool>());
      }
    }
  });
}

TEST_CASE("a variant refuses the form that it lacks, and says why", "[variants]") {
  for (const VariantCase& entry : variant_cases(4, 16)) {
    const nn::MultiheadAttention layer(kWidth, kHeads, {.attention = entry.variant});
    const Tensor x = zeros({1, 5, kWidth});
    if (!entry.variant.has_form(true)) CHECK_THROWS_WITH(layer(x, {.causal = true}), says("has no causal form: "));
    if (!entry.variant.has_form(false)) CHECK_THROWS_WITH(layer(x), says("has only a causal form"));
  }
  for (const char* name : {"linformer", "sinkhorn", "synth_dense"}) {
    const nn::MultiheadAttention layer(kWidth, kHeads, {.attention = attention::by_name(name, 4)});
    CHECK_THROWS_WITH(layer(zeros({1, 5, kWidth})), says("5 tokens are more than its max_length of 4"));
    CHECK_THROWS_WITH(layer(zeros({1, 2, kWidth}), zeros({1, 3, kWidth})), says("is for self-attention"));
  }
}

}  // namespace heddle::test
