// A first run: a small Transformer learns to rewrite dates in ISO form, character by character, and shows where it
// looks as it writes.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <heddle/heddle.h>

#include <array>
#include <chrono>

#include "common/run.h"
#include "common/seq2seq.h"

using namespace heddle;
using example::Pairs;
using example::Sentence;
using example::Seq2Seq;

namespace {

constexpr size_t kTrainingDates = 6400;
constexpr size_t kTestDates = 500;

Sentence characters(const std::string& text) {
  Sentence result;
  for (const char c : text) result.emplace_back(1, c);
  return result;
}

std::string joined(const Sentence& characters) { return fmt::format("{}", fmt::join(characters, "")); }

std::string spell(int year, unsigned month, unsigned day, Generator& random) {
  static constexpr std::array kMonths{"January", "February", "March",     "April",   "May",      "June",
                                      "July",    "August",   "September", "October", "November", "December"};
  // The year, the month, its name, the day and its ending.
  static constexpr std::array kSpellings{
      "{3} {2} {0}",       "{2} {3}, {0}", "{3}{4} of {2} {0}", "{2:.3} {3}{4}, {0}", "{3} {2:.3} {0}",
      "{3:02}-{2:.3}-{0}", "{3}.{1}.{0}",  "{1:02}/{3:02}/{0}", "{0}/{1}/{3}",        "{0}, {2} {3}"};
  const char* ending = day / 10 == 1 || day % 10 > 3 ? "th" : std::array{"th", "st", "nd", "rd"}[day % 10];
  return fmt::format(fmt::runtime(kSpellings[random.below(kSpellings.size())]), year, month, kMonths[month - 1], day,
                     ending);
}

// Days from 1900 to 2099, each used once, so the test's have not been seen in any spelling.
std::pair<Pairs, Pairs> make_dates() {
  using namespace std::chrono;
  const sys_days first = 1900y / January / 1;
  const auto order = randperm((sys_days(2100y / January / 1) - first).count()).to_vector<int64_t>();
  Pairs train;
  Pairs test;
  for (size_t i = 0; i < kTrainingDates + kTestDates; ++i) {
    const year_month_day date = first + days(order[i]);
    const int year{date.year()};
    const unsigned month{date.month()};
    const unsigned day{date.day()};
    Pairs& part = i < kTestDates ? test : train;
    part.sources.push_back(characters(spell(year, month, day, generator())));
    part.targets.push_back(characters(fmt::format("{}-{:02}-{:02}", year, month, day)));
  }
  return {train, test};
}

void show_attention(const Seq2Seq& model, const Sentence& source, const Sentence& answer) {
  static constexpr std::array kShades{"  ", "░░", "▒▒", "▓▓", "██"};
  const Tensor weights = model.attention(source, answer).slice(1, 0, -1);
  fmt::print("\nWhere it looks (across) as it writes each character (down):\n\n      {}\n", fmt::join(source, " "));
  for (int64_t row = 0; row < std::ssize(answer); ++row) {
    std::string line;
    for (const auto shade : round(4 * weights[row] / clamp_min(weights[row].max(), 1e-6)).to_vector<int64_t>())
      line += kShades.at(shade);
    fmt::print("   {} │{}│\n", answer[row], line);
  }
}

void train_demo(const example::Flags& flags) {
  if (!flags.data.empty()) throw Error("the demo makes its own data; `./run translate --data NAME` learns from yours");
  const std::pair<Pairs, Pairs> dates = make_dates();
  const Pairs& train = dates.first;
  const Pairs& test = dates.second;
  fmt::print("Learning to write dates such as \"{}\" as {}, from {} examples\n", joined(train.sources[0]),
             joined(train.targets[0]), kTrainingDates);

  const Seq2Seq model(example::vocabulary_of(train.sources), example::vocabulary_of(train.targets),
                      {.width = 64, .heads = 4, .layers = 1, .dropout = 0});
  model.to(flags.device);
  data::DataLoader loader(model.samples(train),
                          {.batch_size = flags.batch_size.value_or(32), .shuffle = true, .device = flags.device});
  optim::AdamW optimizer(model.parameters(), {.lr = 0.005, .betas = {0.9, 0.98}});

  const auto evaluate = [&]() -> example::Metrics {
    const std::vector<Sentence> answers = model.translate(test.sources);
    double right = 0;
    for (size_t i = 0; i < kTestDates; ++i) right += answers[i] == test.targets[i] ? 1 : 0;
    return {{"test_accuracy", right / kTestDates}};
  };
  example::Run run(flags, model, optimizer, loader, {.epochs = 10, .evaluate = evaluate});
  optimizer.set_schedule(optim::linear_decay(run.length(), {.warmup = run.length() / 20}));

  while (run.next_epoch()) {
    for (auto [source, target] : loader) {
      optimizer.zero_grad();
      const Tensor loss = model.loss(source, target, 0);
      loss.backward();
      optimizer.step();
      if (!run.step(loss, target.size(0))) break;
    }
  }

  const std::vector<Sentence> questions(test.sources.begin(), test.sources.begin() + 8);
  const std::vector<Sentence> answers = model.translate(questions);
  fmt::print("\nDates that it has never seen:\n\n");
  for (size_t i = 0; i < questions.size(); ++i) {
    fmt::print("{:>25} -> {}{}\n", joined(questions[i]), joined(answers[i]),
               answers[i] == test.targets[i] ? "" : "   should be " + joined(test.targets[i]));
  }
  const auto longest = std::ranges::max_element(questions, {}, &Sentence::size) - questions.begin();
  show_attention(model, questions[longest], answers[longest]);
  model.draw_attention(run.path("attention.svg"), questions[longest], answers[longest]);
  fmt::print(
      "\nThis picture is {}, the loss curve is beside it, and the program is examples/demo.cpp. Try next:\n"
      "  ./run demo --steps 300   the same model, stopped while it still makes mistakes\n"
      "  ./run translate          a larger one, from German to English (fetches 4 MB)\n"
      "  ./run gpt                a language model that learns to write like Shakespeare, or like --data YOUR_TEXT\n"
      "  ./run cifar              an image classifier (fetches 170 MB)\n",
      run.path("attention.svg"));
}

}  // namespace

int main(int argc, char** argv) {
  const example::Program program{.name = "demo",
                                 .about = "Trains a small Transformer to rewrite dates, and draws its attention.",
                                 .data_help = "Not used: the demo makes its own dates"};
  return example::main(argc, argv, program, train_demo);
}
