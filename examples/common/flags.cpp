// The one file that includes CLI11, which takes longer to compile than any example.
#include "flags.h"

#include <fmt/core.h>
#include <heddle/tensor/queue.h>
#include <heddle/tensor/random.h>

#include <CLI/CLI.hpp>

namespace example {

int main(int argc, char** argv, const Program& program, const std::function<void(const Flags&)>& body) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // so that a piped log is up to date
  Flags flags{.name = program.name};
  std::string device = "best";
  std::string precision = "f32";
  const std::map<std::string, heddle::Precision> precisions{
      {"f32", heddle::Precision::f32}, {"tf32", heddle::Precision::tf32}, {"bf16", heddle::Precision::bf16}};
  const auto count = [](std::int64_t least) { return CLI::Range(least, std::int64_t{1'000'000'000}).description(""); };

  CLI::App app(program.about, program.name);
  if (!program.data_help.empty()) app.add_option("--data", flags.data, program.data_help)->type_name("PATH");
  for (const Option& option : program.options) {
    const auto add = [&]<class T>(T* value) {
      if constexpr (std::same_as<T, bool>)
        return app.add_flag(option.flag, *value, option.help);
      else
        return app.add_option(option.flag, *value, option.help)->capture_default_str();
    };
    CLI::Option* added = std::visit(add, option.value);
    if (!option.choices.empty()) added->check(CLI::IsMember(option.choices));
  }
  app.add_option("--device", device, "cpu, cuda, cuda:N, reference or best")->capture_default_str();
  app.add_option("--precision", precision, "Of products and convolutions; the last two are faster on a GPU")
      ->capture_default_str()
      ->transform(CLI::IsMember({"f32", "tf32", "bf16"}, CLI::ignore_case));
  app.add_option("--seed", flags.seed, "Seed of the weights, the order of the data and all else that is random")
      ->capture_default_str();
  app.add_option("--epochs", flags.epochs, "Passes over the data; 0 only evaluates")->check(count(0));
  app.add_option("--steps", flags.steps, "Steps in all; with --epochs, stop early after this many")->check(count(0));
  app.add_option("--batch-size", flags.batch_size, "Samples in a step")->check(count(1));
  app.add_option("--lr", flags.lr, "Learning rate, at its peak");
  app.add_option("--weights", flags.weights, "Start from this safetensors file")->type_name("FILE");
  app.add_option("--out", flags.out, "Folder for the results (default: a new one under runs/)")->type_name("DIR");
  CLI::Option* resume =
      app.add_flag("--resume", flags.resume, "Go on from the checkpoint in --out, or the latest run's");
  app.add_flag("--overwrite", flags.overwrite, "Start afresh in an --out that holds a checkpoint")->excludes(resume);

  try {
    app.parse(argc, argv);
    flags.device = heddle::Device::parse(device);
    heddle::modes().precision = precisions.at(precision);
    heddle::manual_seed(flags.seed);
    body(flags);
    return 0;
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    fmt::print(stderr, "{}: {}; see --help\n", program.name, error.what());
  } catch (const Stop& stop) {
    fmt::print(stderr, "{}: {}\n", program.name, stop.message);
    return stop.status;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}: {}\n", program.name, error.what());
  }
  return 1;
}

}  // namespace example
