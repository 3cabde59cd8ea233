// Times one skip-gram step with a small table and with a large one. Run it with HEDDLE_THREADS=1: it counts CPU time.
#include <heddle/heddle.h>

#include <cstdio>
#include <ctime>

using namespace heddle;

namespace {

constexpr int kSteps = 2000;
constexpr int64_t kSpans = 8;

// Words follow Zipf's law over the first `used` rows.
double microseconds_per_step(int64_t rows, int64_t used) {
  std::vector<double> counts(rows);
  for (int64_t i = 0; i < used; ++i) counts[i] = 1 / static_cast<double>(i + 100);
  const nn::Word2Vec model(counts);
  optim::SGD optimizer(model.parameters(), {.lr = 0.025});
  const data::SpanOptions options;
  const int64_t length = options.length + 2 * options.window;
  const Tensor words = nn::Sampler(counts)({kSteps, kSpans, length});
  const Tensor places = arange(length).to(DType::f32).expand({kSpans, length}).clone();
  synchronize();
  const std::clock_t start = std::clock();
  for (int i = 0; i < kSteps; ++i) {
    model.loss({words[i], places, options.window}).backward();
    optimizer.step();
  }
  synchronize();
  return 1e6 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC / kSteps;
}

}  // namespace

int main() {
  for (const auto& [rows, used] : {std::pair{10'000, 10'000}, {1'000'000, 10'000}, {1'000'000, 1'000'000}})
    std::printf("%7d rows, %7d in use: %.0f us a step\n", rows, used, microseconds_per_step(rows, used));
}
