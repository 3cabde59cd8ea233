// Words are handled as code points, and their case is the C library's for Unicode, whatever the user's locale.
#include <heddle/nn/data/text.h>
#include <heddle/nn/data/words.h>
#include <heddle/tensor/check.h>
#include <utf8.h>

#include <algorithm>
#include <clocale>
#include <cwctype>

namespace heddle::data {
namespace {

constexpr std::u32string_view kMarks = U".,;:!?()[]{}\"'‘’‚“”„«»‹›¿¡…—،؟।、。，！？：；（）「」";

bool is_mark(char32_t c) { return kMarks.find(c) != std::u32string_view::npos; }

// Chinese characters and kana, which are written with no spaces.
bool stands_alone(char32_t c) {
  return (c >= 0x3040 && c <= 0x30FF) || (c >= 0x3400 && c <= 0x9FFF) || (c >= 0xF900 && c <= 0xFAFF) ||
         (c >= 0x20000 && c <= 0x3FFFF);
}

locale_t unicode() {
  static const locale_t locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  require(locale != nullptr, "tokenize_words: this system lacks the locale C.UTF-8");
  return locale;
}

char32_t lowered(char32_t c) { return towlower_l(c, unicode()); }

// Whether a character joins its neighbours into a word. Accents may be characters of their own.
bool joins(char32_t c) {
  return iswalnum_l(c, unicode()) != 0 || iswctype_l(c, wctype_l("combining", unicode()), unicode()) != 0;
}

void split_symbols(std::u32string_view word, std::vector<std::u32string>& pieces) {
  for (size_t i = 0; i < word.size(); ++i) {
    if (i == 0 || !joins(word[i - 1]) || !joins(word[i])) pieces.emplace_back();
    pieces.back() += word[i];
  }
}

bool starts_with_capital(std::u32string_view word) {
  const auto* letter = std::find_if_not(word.begin(), word.end(), is_mark);
  return letter != word.end() && lowered(*letter) != *letter;
}

bool ends_with_entity(std::u32string_view word) {
  if (!word.ends_with(';')) return false;
  const size_t start = word.find_last_not_of(U"#0123456789abcdefghijklmnopqrstuvwxyz", word.size() - 2);
  return start < word.size() - 2 && word[start] == '&';
}

// An initial, an ordinal such as "28.", or "u.s.", if a full stop follows.
bool takes_full_stop(std::u32string_view stem) {
  return stem.size() == 1 || stem.find('.') != std::u32string_view::npos ||
         stem.find_first_not_of(U"0123456789") == std::u32string_view::npos;
}

void split_marks(std::u32string_view word, bool ends_sentence, std::vector<std::u32string>& pieces) {
  size_t first = 0;
  while (first < word.size() && is_mark(word[first]) && word[first] != '.') ++first;
  size_t end = word.size();
  while (end > first && is_mark(word[end - 1]) && !ends_with_entity(word.substr(0, end))) --end;
  if (end > first && word.substr(end) == U"." && (!ends_sentence || takes_full_stop(word.substr(first, end - first))))
    ++end;

  for (size_t at = 0; at < word.size();) {
    size_t next = at == first && end > first ? end : at + 1;
    if (at >= end && word[at] == '.') next = std::min(word.find_first_not_of('.', at), word.size());  // an ellipsis
    pieces.emplace_back(word.substr(at, next - at));
    at = next;
  }
}

}  // namespace

std::vector<std::string> tokenize_words(std::string_view text, WordOptions options) {
  std::vector<std::u32string> words;
  for (const std::string& run : split_words(text)) {
    bool ended = true;
    for (const char32_t c : utf8::utf8to32(run)) {
      if (ended || stands_alone(c)) words.emplace_back();
      words.back() += c;
      ended = stands_alone(c);
    }
  }
  std::vector<std::u32string> pieces;
  for (size_t i = 0; i < words.size(); ++i) {
    if (options.split_symbols)
      split_symbols(words[i], pieces);
    else
      split_marks(words[i], i + 1 == words.size() || starts_with_capital(words[i + 1]), pieces);
  }

  std::vector<std::string> tokens;
  for (std::u32string& piece : pieces) {
    if (options.lower_case) std::transform(piece.begin(), piece.end(), piece.begin(), lowered);
    utf8::utf32to8(piece.begin(), piece.end(), std::back_inserter(tokens.emplace_back()));
  }
  return tokens;
}

}  // namespace heddle::data
