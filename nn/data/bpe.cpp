// A regular expression cuts the text into words. Each word starts as bytes, and its pairs merge in the order of their
// ranks, through a heap, so a word of n bytes takes n log n steps.
#include <heddle/nn/data/bpe.h>
#include <heddle/nn/data/text.h>
#include <heddle/tensor/check.h>
#include <utf8.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <nlohmann/json.hpp>
#include <queue>
#include <set>
#include <sstream>

namespace heddle::data {
namespace {

constexpr const char* kEndOfText = "<|endoftext|>";

// GPT-2's expression, with \s spelled out as Unicode's White_Space, to which PCRE2's own \s adds U+180E.
constexpr std::string_view kWord = R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\t-\r\x85\p{Z}\p{L}\p{N}]+)"
                                   R"(|[\t-\r\x85\p{Z}]+(?![^\t-\r\x85\p{Z}])|[\t-\r\x85\p{Z}]+)";

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

PCRE2_SPTR code_units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

// The text must be UTF-8. Every character starts some match, so the words cover it.
std::vector<std::string_view> find_words(std::string_view text) {
  int error = 0;
  PCRE2_SIZE place = 0;
  static const Owned<pcre2_code> pattern(
      pcre2_compile(code_units(kWord), kWord.size(), PCRE2_UTF | PCRE2_ANCHORED, &error, &place, nullptr),
      pcre2_code_free);
  require(pattern != nullptr, "BpeTokenizer: this system's PCRE2 was built without Unicode");
  const Owned<pcre2_match_data> match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  std::vector<std::string_view> words;
  for (; !text.empty(); text.remove_prefix(words.back().size())) {
    error = pcre2_match(pattern.get(), code_units(text), text.size(), 0, PCRE2_NO_UTF_CHECK, match.get(), nullptr);
    require(error > 0, "BpeTokenizer: PCRE2 failed with code {}", error);
    words.push_back(text.substr(0, pcre2_get_ovector_pointer(match.get())[1]));
  }
  return words;
}

// The files spell each byte as a visible character: itself where it is one, and otherwise the next from U+0100 on.
std::u32string byte_spellings() {
  std::u32string spellings;
  for (char32_t byte = 0, spare = 256; byte < 256; ++byte)
    spellings += (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD) ? byte : spare++;
  return spellings;
}

nlohmann::json read_json(const std::string& path) {
  try {
    return nlohmann::json::parse(read_text(path));
  } catch (const nlohmann::json::exception& error) {
    fail("BpeTokenizer: {} is not a JSON object: {}", path, error.what());
  }
}

// A list of merges that is cut short would still parse, and give other ids. It leaves a token that is two others
// joined, but that no merge makes; a special token such as "<pad>" is not like that.
void require_all_merges(const std::vector<std::string>& tokens, const std::set<std::string_view>& made,
                        const std::string& path) {
  for (size_t id = 0; id < tokens.size(); ++id) {
    const std::string_view token = tokens[id];
    if (made.contains(token)) continue;
    for (size_t cut = 1; cut < token.size(); ++cut) {
      require(!made.contains(token.substr(0, cut)) || !made.contains(token.substr(cut)),
              "BpeTokenizer: {} is cut short or belongs to another vocabulary: no merge makes the token {}", path, id);
    }
  }
}

}  // namespace

BpeTokenizer::BpeTokenizer(const std::string& vocabulary, const std::string& merges) {
  const auto ids = read_json(vocabulary);
  require(ids.is_object(), "BpeTokenizer: {} is not a JSON object", vocabulary);
  const std::u32string spellings = byte_spellings();
  tokens_.resize(ids.size());
  for (const auto& item : ids.items()) {
    const int64_t id = item.value().is_number_integer() ? item.value().get<int64_t>() : -1;
    require(id >= 0 && id < std::ssize(tokens_) && tokens_[id].empty(),
            "BpeTokenizer: '{}' in {} needs an id of its own in [0, {})", item.key(), vocabulary, tokens_.size());
    for (const char32_t character : utf8::utf8to32(item.key())) {
      const size_t byte = spellings.find(character);
      require(byte != std::u32string::npos, "BpeTokenizer: '{}' in {} is not a byte-level token", item.key(),
              vocabulary);
      tokens_[id] += static_cast<char>(byte);
    }
  }

  const auto id_of = [&](const std::string& token) {
    const auto found = ids.find(token);
    require(found != ids.end(), "BpeTokenizer: {} lacks the token '{}'", vocabulary, token);
    return found->get<int64_t>();
  };
  for (size_t byte = 0; byte < 256; ++byte) byte_ids_[byte] = id_of(utf8::utf32to8(spellings.substr(byte, 1)));
  if (ids.contains(kEndOfText)) end_of_text_ = id_of(kEndOfText);
  std::set<std::string_view> made;
  for (const int64_t id : byte_ids_) made.insert(tokens_[id]);
  std::istringstream lines(read_text(merges));
  int64_t number = 0;  // of the line, which serves as its rank
  for (std::string line; std::getline(lines, line);) {
    ++number;
    const std::vector<std::string> pair = split_words(line);
    if (pair.empty() || pair[0].starts_with("#version")) continue;
    require(pair.size() == 2, "BpeTokenizer: line {} of {}, '{}', is not two tokens", number, merges, line);
    const auto known = [&](const std::string& token) {
      require(ids.contains(token), "BpeTokenizer: {} lacks the token '{}', which line {} of {} needs", vocabulary,
              token, number, merges);
      return id_of(token);
    };
    const int64_t joined = known(pair[0] + pair[1]);
    merges_[known(pair[0]) * std::ssize(tokens_) + known(pair[1])] = {number, joined};
    made.insert(tokens_[joined]);
  }
  require_all_merges(tokens_, made, merges);
}

void BpeTokenizer::encode_word(std::string_view word, std::vector<int64_t>& ids) const {
  // A linked list, in which a piece that has merged into its left neighbour has the id -1.
  struct Piece {
    int64_t id, before, after;
  };
  const int64_t end = std::ssize(word);
  std::vector<Piece> pieces(end);
  for (int64_t i = 0; i < end; ++i) pieces[i] = {byte_ids_[static_cast<unsigned char>(word[i])], i - 1, i + 1};
  const auto merge_at = [&](int64_t left) -> const Merge* {
    if (left < 0 || pieces[left].id < 0 || pieces[left].after == end) return nullptr;
    const auto found = merges_.find(pieces[left].id * size() + pieces[pieces[left].after].id);
    return found != merges_.end() ? &found->second : nullptr;
  };

  using RankAndPlace = std::pair<int64_t, int64_t>;
  std::priority_queue<RankAndPlace, std::vector<RankAndPlace>, std::greater<>> heap;
  const auto offer = [&](int64_t left) {
    if (const Merge* merge = merge_at(left)) heap.emplace(merge->rank, left);
  };
  for (int64_t i = 0; i < end; ++i) offer(i);
  while (!heap.empty()) {
    const auto [rank, left] = heap.top();
    heap.pop();
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;  // one of the two has changed since
    Piece& right = pieces[pieces[left].after];
    pieces[left] = {merge->id, pieces[left].before, right.after};
    if (right.after != end) pieces[right.after].before = left;
    right.id = -1;
    offer(pieces[left].before);
    offer(left);
  }
  for (int64_t i = 0; i != end; i = pieces[i].after) ids.push_back(pieces[i].id);
}

std::vector<int64_t> BpeTokenizer::encode(std::string_view text) const {
  require(utf8::is_valid(text.begin(), text.end()), "BpeTokenizer: the text is not UTF-8");
  std::vector<int64_t> ids;
  while (true) {
    const size_t special = end_of_text_ ? text.find(kEndOfText) : std::string_view::npos;
    for (const std::string_view word : find_words(text.substr(0, special))) encode_word(word, ids);
    if (!end_of_text_ || special == std::string_view::npos) return ids;
    ids.push_back(*end_of_text_);
    text.remove_prefix(special + tokens_[*end_of_text_].size());
  }
}

std::string BpeTokenizer::decode(std::span<const int64_t> ids) const {
  std::string text;
  for (const int64_t id : ids) {
    require(id >= 0 && id < size(), "BpeTokenizer: the id {} is not in [0, {})", id, size());
    text += tokens_[id];
  }
  return text;
}

}  // namespace heddle::data
