// A first run: a small network learns to tell three spiral arms apart, and draws the regions that it found.
#include <fmt/core.h>
#include <heddle/heddle.h>

#include <numbers>
#include <sstream>

#include "common/run.h"

using namespace heddle;

namespace {

constexpr int64_t kClasses = 3;

data::Samples spirals(int64_t count) {
  const Tensor arm = arange(count) % kClasses;
  const Tensor radius = 0.1 + 0.9 * rand(count);
  const Tensor angle = 2 * std::numbers::pi * (radius + arm / kClasses) + 0.15 * randn(count);
  return {stack({radius * cos(angle), radius * sin(angle)}, 1), arm};
}

data::Samples read_points(const std::string& path) {
  std::vector<float> points;
  std::vector<int64_t> labels;
  for (const std::string& line : data::read_lines(path)) {
    std::istringstream fields(line);
    float x = 0;
    float y = 0;
    int64_t label = 0;
    if (!(fields >> x >> y >> label) || !(fields >> std::ws).eof() || label < 0 || label >= kClasses) {
      throw Error(fmt::format("{}: '{:.60}' is not 'X Y CLASS', with a class of 0, 1 or 2", path, line));
    }
    points.insert(points.end(), {x, y});
    labels.push_back(label);
  }
  if (labels.size() < 5) throw Error(path + " holds fewer than 5 points");
  // Shuffled, and moved into the square from -1 to 1.
  const Tensor order = randperm(std::ssize(labels));
  const Tensor raw = tensor(points, {std::ssize(labels), 2})[order];
  const Tensor centred = raw - (raw.amax(0) + raw.amin(0)) / 2;
  return {centred / clamp_min(centred.amax(0), 1e-30), tensor(labels)[order]};
}

// The data, and beside it the model's answer at every place.
void draw(const nn::Sequential& model, const data::Samples& samples, Device device) {
  constexpr int64_t kRows = 19;
  constexpr int64_t kColumns = 38;
  constexpr std::string_view kMarks = "#.o";
  std::vector<std::string> lines(kRows, std::string(kColumns, ' '));
  const auto cells = round((samples.inputs * tensor({1, -1}) + 1) / 2 * tensor({kColumns - 1, kRows - 1}));
  const auto places = cells.to_vector<int64_t>();
  const auto labels = samples.targets.to_vector<int64_t>();
  for (size_t i = 0; i < labels.size(); ++i) lines.at(places[2 * i + 1]).at(places[2 * i]) = kMarks[labels[i]];

  fmt::print("\n{:^{}}   {:^{}}\n", "the data", kColumns, "what the network learned", kColumns);
  const Tensor x = linspace(-1, 1, kColumns, {.device = device});
  for (int64_t row = 0; row < kRows; ++row) {
    const Tensor y = full_like(x, 1 - 2.0 * static_cast<double>(row) / (kRows - 1));
    std::string answers;
    for (const int64_t label : model(stack({x, y}, 1)).argmax(1).to_vector<int64_t>()) answers += kMarks[label];
    fmt::print("{}   {}\n", lines[row], answers);
  }
}

void train_demo(const example::Flags& flags) {
  const data::Samples all = flags.data.empty() ? spirals(2000) : read_points(flags.data);
  const int64_t held_out = all.targets.numel() / 5;
  const Tensor test_points = all.inputs.slice(0, 0, held_out).to(flags.device);
  const Tensor test_labels = all.targets.slice(0, 0, held_out).to(flags.device);
  data::DataLoader loader({all.inputs.slice(0, held_out), all.targets.slice(0, held_out)},
                          {.batch_size = flags.batch_size.value_or(32), .shuffle = true, .device = flags.device});

  const nn::Sequential model{nn::Linear(2, 64), nn::ReLU(), nn::Linear(64, 64), nn::ReLU(), nn::Linear(64, kClasses)};
  model.to(flags.device);
  optim::AdamW optimizer(model.parameters(), {.lr = 0.003});

  const auto evaluate = [&]() -> example::Metrics {
    const Tensor logits = model(test_points);
    return {{"test_loss", cross_entropy(logits, test_labels).item<double>()},
            {"test_accuracy", (logits.argmax(1) == test_labels).to(DType::f32).mean().item<double>()}};
  };
  example::Run run(flags, model, optimizer, loader, {.epochs = 20, .evaluate = evaluate, .evaluate_every = 4});
  optimizer.set_schedule(optim::cosine_decay(run.length()));

  while (run.next_epoch()) {
    for (auto [points, labels] : loader) {
      optimizer.zero_grad();
      const Tensor loss = cross_entropy(model(points), labels);
      loss.backward();
      optimizer.step();
      if (!run.step(loss, labels.size(0))) break;
    }
  }

  const NoGrad no_grad;
  draw(model, all, flags.device);
  fmt::print(
      "\nThe loss curve is {}, and this program is examples/demo.cpp. Try next:\n"
      "  ./run demo --steps 30    the same network, stopped before it has learned the arms\n"
      "  ./run ngram              a language model, on a sonnet or on --data YOUR_TEXT\n"
      "  ./run cifar              an image classifier (fetches 170 MB)\n",
      run.path("loss.svg"));
}

}  // namespace

int main(int argc, char** argv) {
  const example::Program program{
      .name = "demo",
      .about = "Trains a small network to classify points in the plane, and draws the result.",
      .data_help = "Lines of 'X Y CLASS', with classes 0 to 2 (default: three spiral arms)"};
  return example::main(argc, argv, program, train_demo);
}
