// Memory, uploads, checkpoints, loaders, and the sizes at which the GPU's kernels change their ways.
#include <heddle/tensor/backend.h>

#include <numeric>

#include "support/everywhere.h"
#include "support/scratch.h"

namespace heddle::test {
namespace {

using Tensors = std::vector<Tensor>;
const Device kGpu = Device::cuda();

// Destroyed after main has returned, when CUDA may have shut down. The program must still end quietly with status 0.
Tensor static_tensor;

// The result and the gradients of a function of random operands.
template <class Function>
Tensors outcome(Device device, const std::vector<Shape>& shapes, const Function& function) {
  manual_seed(2);
  Tensors x;
  for (const Shape& shape : shapes)
    x.push_back(randn(shape).to(DType::bf16).to(DType::f32).to(device).requires_grad_());
  const Tensor y = function(x);
  Tensors results;
  if (y.requires_grad()) results = grad(y, x, {.upstream = randn(y.shape()).to(DType::bf16).to(device)});
  results.push_back(y.detach());
  for (Tensor& result : results) result = result.to(Device::cpu());
  return results;
}

template <class Function>
void check_against_cpu(const std::vector<Shape>& shapes, const Function& function, Tolerance tolerance = {32}) {
  INFO("first operand " << shapes[0]);
  CHECK(matches(outcome(kGpu, shapes, function), outcome(Device::cpu(), shapes, function), tolerance));
}

TEST_CASE("a static tensor may outlive main", "[device][faults]") {
  static_tensor = ones(3, {.device = kGpu});
  CHECK(holds(static_tensor, {1, 1, 1}));
}

TEST_CASE("running out of memory is an error, and what is freed can be had again", "[device][faults]") {
  const int64_t capacity = backend_for(kGpu).capacity();
  const auto block = [](int64_t bytes) {
    Tensor made = Tensor::allocate(bytes, {DType::u8, kGpu});
    made[0].assign(7);
    flush();
    return made;
  };
  Tensors held;
  const auto fill = [&] {
    for (int i = 0; i < 5; ++i) held.push_back(block(capacity / 4));
  };
  CHECK_THROWS_AS(fill(), OutOfMemory);
  CHECK(holds(held.at(0)[0], {7}));
  held.clear();
  CHECK(holds(block(capacity / 2)[0], {7}));  // no cached block fits, so they must go back to the driver
}

TEST_CASE("uploads of every size arrive in order, though the host's copy changes at once", "[device]") {
  std::vector<int64_t> host;
  Tensors ends;
  std::vector<double> expected;
  for (int64_t i = 0; i < 400; ++i) {
    host.resize(i % 100 == 50 ? 2'500'000 : 1 + i * i % 30'000);  // the largest is longer than the ring
    std::iota(host.begin(), host.end(), i);
    const Tensor uploaded = tensor(host, kGpu);
    ends.push_back(uploaded[0] + uploaded[-1] + uploaded[std::ssize(host) / 2]);
    expected.push_back(static_cast<double>(host.front() + host.back() + host[host.size() / 2]));
    flush();  // the block is free again, while this kernel may still be waiting to read it
  }
  for (size_t i = 0; i < ends.size(); ++i) CHECK(ends[i].item<double>() == expected[i]);
}

TEST_CASE("a checkpoint from one device resumes on the other", "[device]") {
  const Scratch folder;
  // Takes `steps` steps, from the checkpoint if `resume`.
  const auto train = [&](Device device, int steps, bool resume) {
    manual_seed(4);
    const nn::Sequential model{nn::Linear(3, 8), nn::Dropout(0.25), nn::Linear(8, 1)};
    model.to(device);
    optim::AdamW optimizer(model.parameters(), {.lr = 0.01});
    if (resume) load(folder.path("state"), model, {&optimizer});
    for (int step = 0; step < steps; ++step) {
      square(model(randn({4, 3}, {.device = device}))).mean().backward();
      optimizer.step();
    }
    save(folder.path("state"), model, {&optimizer});
    return model.parameters()[0].detach().to(Device::cpu());
  };
  const Tensor unbroken = train(Device::cpu(), 8, false);
  for (const bool gpu_first : {true, false}) {
    train(gpu_first ? kGpu : Device::cpu(), 4, false);
    CHECK(matches(train(gpu_first ? Device::cpu() : kGpu, 4, true), unbroken, {64}));
  }
}

TEST_CASE("a data set on the GPU is cropped and flipped there", "[device]") {
  const data::Samples samples{randint(0, 256, {10, 3, 6, 6}).to(DType::u8), arange(10)};
  const auto batches = [&](Device home) {
    const data::LoaderOptions options{.batch_size = 2,
                                      .shuffle = true,
                                      .device = kGpu,
                                      .seed = 1,
                                      .crop_padding = 2,
                                      .flip = true,
                                      .mean = {0.5},
                                      .std = {0.25}};
    Tensors all;
    for (auto [images, labels] : data::DataLoader(samples.to(home), options)) all.insert(all.end(), {images, labels});
    return all;
  };
  CHECK(matches(batches(kGpu), batches(Device::cpu())));
}

TEST_CASE("convolutions cross their tiles in each precision", "[device]") {
  struct Case {
    Shape x, weight;
    ConvOptions options;
  };
  const Precision precision = GENERATE(Precision::f32, Precision::tf32, Precision::bf16);
  for (const Case& c : {Case{{3, 3, 9, 7}, {9, 3, 5, 5}, {.padding = 2}},
                        Case{{2, 12, 7, 6}, {70, 12, 3, 3}, {.stride = 2, .padding = 1}},
                        Case{{2, 72, 4, 5}, {10, 36, 2, 1}, {.dilation = 2, .groups = 2}},
                        Case{{2, 6, 5, 5}, {12, 1, 3, 3}, {.groups = 6}}}) {
    const WithPrecision mode(precision);
    // The operands are exact in every precision, so only bf16's rounding of the results can differ.
    const auto convolve = [&](const Tensors& x) { return conv2d(x[0], x[1], x[2], c.options).to(DType::f32); };
    check_against_cpu({c.x, c.weight, c.weight[0]}, convolve, {precision == Precision::bf16 ? 0x1p16 : 32});
  }
}

TEST_CASE("TF32 rounds operands, and only when asked", "[device][faults]") {
  constexpr double kFine = 1 + 0x1p-12;
  const Tensor images = full({2, 16, 8, 8}, kFine, {.device = kGpu});
  const Tensor filters = ones({16, 16, 2, 2}, {.device = kGpu});
  CHECK(conv2d(images, filters).min().item<double>() == 64 * kFine);
  const WithPrecision tf32(Precision::tf32);
  CHECK(conv2d(images, filters).max().item<double>() == 64);
}

TEST_CASE("reductions take every tiling", "[device]") {
  for (const Shape& shape : {Shape{1, 40'000, 1}, Shape{1, 9001, 1}, Shape{300, 6, 1}, Shape{2, 4500, 3},
                             Shape{1, 600, 132}, Shape{3, 5, 1100}}) {
    check_against_cpu({shape}, [](const Tensors& x) { return square(x[0]).sum(1); });
    check_against_cpu({shape}, [](const Tensors& x) { return round(x[0].detach()).argmax(1); });
    check_against_cpu({shape}, [](const Tensors& x) { return x[0].detach().amin(1); });
  }
}

TEST_CASE("rows take a warp or a block", "[device]") {
  for (const int64_t width : {33, 600, 4100}) {
    const Shape shape{5, width};
    check_against_cpu({shape}, [](const Tensors& x) { return softmax(x[0], 1); });
    check_against_cpu({shape, width, width}, [&](const Tensors& x) { return layer_norm(x[0], width, x[1], x[2]); });
    check_against_cpu({shape}, [](const Tensors& x) {
      return cross_entropy(x[0], tensor({0, 32, -100, 7, 7}, x[0].device()), {.label_smoothing = 0.1});
    });
    check_against_cpu({shape}, [](const Tensors& x) { return cumsum(x[0], 1); });
    check_against_cpu({shape}, [](const Tensors& x) { return topk(x[0], 9).values; });
  }
}

TEST_CASE("65,536 batches and more work", "[device][faults]") {
  check_against_cpu({{65537, 1, 2}, {65537, 2, 1}}, [](const Tensors& x) { return matmul(x[0], x[1]); });
  if (is_simulated()) return;  // a fiber for each of these threads would take minutes
  check_against_cpu({{65537, 3}}, [](const Tensors& x) { return softmax(x[0], 1); });
  check_against_cpu({{65537, 1, 2, 2}, {5, 1, 2, 2}},
                    [](const Tensors& x) { return max_pool2d(conv2d(x[0], x[1], {}, {.padding = 1}), 2); }, {256});
}

}  // namespace
}  // namespace heddle::test
