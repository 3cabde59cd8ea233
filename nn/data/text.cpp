// Text is checked and cleaned in one place, read_text, which every other text reader calls.
#include <heddle/autograd/ops/create.h>
#include <heddle/nn/data/files.h>
#include <heddle/nn/data/foreign.h>
#include <heddle/nn/data/text.h>
#include <heddle/tensor/check.h>
#include <utf8.h>
#include <utf8proc.h>

#include <sstream>
#include <unordered_map>

namespace heddle::data {
namespace {

// Unicode's White_Space property.
bool is_space(std::uint32_t c) {
  return c == ' ' || (c >= '\t' && c <= '\r') || c == 0x85 || c == 0xA0 || c == 0x1680 ||
         (c >= 0x2000 && c <= 0x200A) || c == 0x2028 || c == 0x2029 || c == 0x202F || c == 0x205F || c == 0x3000;
}

// Unicode's NFC. Sorting accents takes quadratic time, so a run that is too long to be a word is left as it is.
std::string composed(std::string_view word) {
  const auto may_combine = [](unsigned char byte) { return byte >= 0xCC; };  // from U+0300 on
  if (word.size() > 4096 || std::none_of(word.begin(), word.end(), may_combine)) return std::string(word);
  utf8proc_uint8_t* bytes = nullptr;
  const auto size = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(word.data()), std::ssize(word), &bytes,
                                 static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<void, void (*)(void*)> owner(bytes, std::free);
  require(size >= 0, "split_words: {}", utf8proc_errmsg(size));
  return {bytes, bytes + size};
}

}  // namespace

std::string read_text(const std::string& path) {
  refuse_foreign("read_text", path);
  const std::string bytes = read_file(path, "read_text");
  require(!bytes.starts_with("\xFF\xFE") && !bytes.starts_with("\xFE\xFF"), "read_text: {} is UTF-16; save it as UTF-8",
          path);
  std::string text;
  text.reserve(bytes.size());
  for (size_t i = 0; i < bytes.size(); ++i) {
    // Files that were joined end to end have a byte-order mark at the start of each part.
    if ((text.empty() || text.back() == '\n') && bytes.compare(i, 3, "\xEF\xBB\xBF") == 0)
      i += 2;
    else if (bytes[i] != '\r' || bytes[i + 1] != '\n')
      text += bytes[i] == '\r' ? '\n' : bytes[i];
  }
  if (const auto zero = std::find(text.begin(), text.end(), '\0'); zero != text.end()) {
    fail("read_text: line {} of {} holds a zero byte, so the file is binary or UTF-16; it must be UTF-8 text",
         std::count(text.begin(), zero, '\n') + 1, path);
  }
  if (const auto bad = utf8::find_invalid(text.begin(), text.end()); bad != text.end()) {
    fail("read_text: line {} of {} is not UTF-8 (byte 0x{:02X}); save the file as UTF-8",
         std::count(text.begin(), bad, '\n') + 1, path, static_cast<unsigned char>(*bad));
  }
  return text;
}

std::vector<std::string> read_lines(const std::string& path) {
  std::istringstream text(read_text(path));
  std::vector<std::string> lines;
  for (std::string line; std::getline(text, line);) {
    if (!split_words(line).empty()) lines.push_back(line);
  }
  return lines;
}

std::vector<std::string> split_words(std::string_view text) {
  require(utf8::is_valid(text.begin(), text.end()), "split_words: the text is not UTF-8");
  std::vector<std::string> words;
  const char* end = text.data() + text.size();
  const char* start = text.data();
  for (const char* at = start; at != end;) {
    const char* letter = at;
    if (!is_space(utf8::unchecked::next(at))) continue;
    if (letter != start) words.push_back(composed({start, letter}));
    start = at;
  }
  if (start != end) words.push_back(composed({start, end}));
  return words;
}

Vocabulary::Vocabulary(const std::vector<std::string>& text, const VocabularyOptions& options) {
  std::unordered_map<std::string_view, int64_t> counts;
  std::vector<std::string_view> distinct;
  for (const std::string& word : text) {
    if (counts[word]++ == 0) distinct.emplace_back(word);
  }
  std::stable_sort(distinct.begin(), distinct.end(), [&](auto a, auto b) { return counts[a] > counts[b]; });
  const auto add = [&](std::string_view word) {
    if (ids_.emplace(word, size()).second) words_.emplace_back(word);
  };
  for (const std::string& word : options.specials) add(word);
  for (const std::string_view word : distinct) {
    if (counts[word] >= options.min_count && size() < options.max_size) add(word);
  }
}

const std::string& Vocabulary::word(int64_t id) const {
  require(id >= 0 && id < size(), "Vocabulary: the id {} is not in [0, {})", id, size());
  return words_[id];
}

int64_t Vocabulary::id(const std::string& word) const {
  auto found = ids_.find(word);
  if (found == ids_.end()) found = ids_.find("<unk>");
  require(found != ids_.end(), "Vocabulary: '{}' is unknown; list \"<unk>\" in the specials to allow that", word);
  return found->second;
}

Tensor Vocabulary::encode(const std::vector<std::string>& text) const {
  std::vector<int64_t> ids;
  ids.reserve(text.size());
  for (const std::string& word : text) ids.push_back(id(word));
  return tensor(ids);
}

}  // namespace heddle::data
