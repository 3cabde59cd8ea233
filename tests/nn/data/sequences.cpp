// The word tokenizer, parallel text, and batches by length.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "support/everywhere.h"
#include "support/scratch.h"

using namespace heddle;
using data::DataLoader;

namespace {

using Ints = std::vector<int64_t>;
using Pairs = std::vector<data::LinePair>;

std::string tokenized(const std::string& text, data::WordOptions options = {}) {
  return fmt::format("{}", fmt::join(data::tokenize_words(text, options), " "));
}

// Row i holds i + 1 as often as its length says, and then zeros.
Tensor padded(const Tensor& lengths, int64_t width) {
  return where(arange(width) < lengths.unsqueeze(1), arange(lengths.size(0)).unsqueeze(1) + 1, 0);
}

// Each batch's input, with its shape at the end.
std::vector<Ints> pass(const DataLoader& loader) {
  std::vector<Ints> batches;
  for (auto [inputs, targets] : loader) {
    batches.push_back(inputs.to_vector<int64_t>());
    batches.back().insert(batches.back().end(), {inputs.size(0), inputs.size(1)});
  }
  return batches;
}

}  // namespace

TEST_CASE("tokenize_words takes punctuation off the ends of words") {
  CHECK(tokenized("Hello, world! (It's 2.5 km.)") == "Hello , world ! ( It's 2.5 km . )");
  CHECK(tokenized("It ends. Then J. Doe came, ca. ten times...") == "It ends . Then J. Doe came , ca. ten times ...");
  CHECK(tokenized("„Größe“\u00A0¿qué? 你好。") == "„ Größe “ ¿ qué ? 你 好 。");
  CHECK(tokenized("我有2.5kg，猫です。 한국어 말") == "我 有 2.5kg ， 猫 で す 。 한국어 말");
  CHECK(tokenized("ÜBER ΑΒΓ Жук. Ärger", {.lower_case = true}) == "über αβγ жук . ärger");
  CHECK(tokenized("?! ; a;") == "? ! ; a ;");
  CHECK(data::tokenize_words(" \r\n").empty());
  CHECK_THROWS_WITH(data::tokenize_words("caf\xE9"), says("not UTF-8"));
}

TEST_CASE("tokenised text comes through unchanged") {
  for (const char* text : {"the cat &apos;s t-shirt says &quot; q &amp; a &quot; ... ( in st. ives ) .",
                           "tee- bzw. kaffee -tassen , 1,5 kg , nummer 7.", "made in the u.s.", "&#91; plan b."}) {
    CHECK(tokenized(text, {.lower_case = true}) == text);
  }
}

TEST_CASE("parallel lines pair up by number") {
  const Scratch scratch;
  const auto read = [&](const std::string& source, const std::string& target) {
    return data::read_parallel(scratch.write("a.de", source), scratch.write("a.en", target));
  };
  const Pairs expected{{"eins", "one"}, {"vier", "four"}};
  CHECK(read("eins\nvier\n", "one\nfour") == expected);
  CHECK(read("eins\n\ndrei\nvier\n", "one\ntwo\n \nfour\n") == expected);
  CHECK(read("\xEF\xBB\xBF"
             "eins\r\nvier\r\n\r\n",
             "one\nfour\n") == expected);
  CHECK(read("eins\rvier\r", "one\nfour\r") == expected);
  // A blank last line must not make up for one that is missing further up.
  CHECK_THROWS_WITH(read("eins\nzwei\nvier\n", "one\nfour\n\n"), says("a.de has 3 lines") && says("a.en has 2"));
  CHECK_THROWS_WITH(read("eins\nzw\rei\ndrei\n", "one\ntwo\nth\rree\n"), says("line 2 of") && says("carriage return"));
  CHECK_THROWS_WITH(read("eins\n\nvier\n", "one\nfour\n"), says("a.de has 3 lines") && says("a.en has 2"));
  CHECK_THROWS_WITH(read("eins\n", "one\nfour\n"), says("a.de has 1 lines") && says("a.en has 2"));
  CHECK_THROWS_WITH(read("", "\n"), says("no pair"));
}

TEST_CASE("batches by length are cut to their longest sample, rounded up") {
  test::everywhere([](Device device) {
    const data::Samples samples{padded(tensor({5, 1, 3, 2, 4}), 5), arange(5)};
    const DataLoader loader(samples.to(device), {.batch_size = 2, .by_length = data::BucketOptions{}});
    CHECK(pass(loader) == std::vector<Ints>{{2, 0, 4, 4, 2, 2}, {3, 3, 3, 0, 5, 5, 5, 5, 2, 4}, {1, 1, 1, 1, 1, 1, 5}});
    CHECK(test::holds((*loader.begin()).targets, {1, 3}));
  });
  // Only the padding at the end counts.
  const DataLoader loader({tensor({{0, 9, 1, 9, 9}}), tensor({{7, 9, 9}})},
                          {.by_length = {{.padding = 9, .multiple = 1}}});
  const auto [inputs, targets] = *loader.begin();
  CHECK(test::holds(inputs, {0, 9, 1}));
  CHECK(test::holds(targets, {7}));
}

TEST_CASE("a token with several ids is padding only if all of them are") {
  const Tensor tokens = tensor({{1, 2}, {0, 3}, {0, 0}, {4, 0}, {0, 0}, {0, 0}}).reshape({2, 3, 2});
  const DataLoader loader({tokens, arange(2)}, {.by_length = {{.multiple = 1}}});
  CHECK(pass(loader) == std::vector<Ints>{{4, 0, 1, 1}, {1, 2, 0, 3, 1, 2}});
}

TEST_CASE("shuffled batches by length hold every token once, waste little, and resume") {
  manual_seed(3);
  const Tensor lengths = randint(1, 20, {403});
  const data::Samples samples{padded(lengths, 30), padded(lengths + randint(0, 3, {403}), 30)};
  const data::LoaderOptions options{.batch_size = 8, .shuffle = true, .seed = 1, .by_length = data::BucketOptions{}};
  const DataLoader loader(samples, options);
  Ints counts(404);
  Ints widths;
  for (auto [inputs, targets] : loader) {
    CHECK(test::matches(inputs.select(1, 0), targets.select(1, 0)));
    for (const int64_t token : inputs.to_vector<int64_t>()) ++counts[token];
    widths.push_back(targets.size(1));
  }
  CHECK(Ints(counts.begin() + 1, counts.end()) == lengths.to_vector<int64_t>());
  CHECK(counts[0] < lengths.sum().item<int64_t>() / 8);
  CHECK(!std::is_sorted(widths.begin(), widths.end()));

  const std::vector<Ints> second = pass(loader);
  const DataLoader left(samples, options);
  const std::vector<Ints> first = pass(left);
  CHECK(std::set(first.begin(), first.end()) != std::set(second.begin(), second.end()));
  ++left.begin();
  DataLoader resumed(samples, options);
  resumed.seek(left.position());
  CHECK(pass(resumed) == std::vector(second.begin() + 2, second.end()));
}

TEST_CASE("drop_last does not always drop the longest samples") {
  const DataLoader loader(
      {padded(tensor({1, 1, 6}), 6), arange(3)},
      {.batch_size = 2, .shuffle = true, .drop_last = true, .seed = 1, .by_length = data::BucketOptions{}});
  std::set<int64_t> widths;
  for (int epoch = 0; epoch < 20; ++epoch) widths.insert(pass(loader).at(0).back());
  CHECK(widths == std::set<int64_t>{2, 6});
}

TEST_CASE("by_length refuses what is not tokens") {
  const data::LoaderOptions options{.by_length = data::BucketOptions{}};
  CHECK_THROWS_WITH(DataLoader({zeros({2, 3}), arange(2)}, options), says("integer inputs") && says("(2, 3)"));
  CHECK_THROWS_WITH(DataLoader({tensor({{1}}), arange(1)}, {.by_length = {{.multiple = 0}}}), says("multiple 0"));
  CHECK_THROWS_WITH(DataLoader(
                        2, [](int64_t) { return data::Sample{}; }, options),
                    says("not a function"));
}
