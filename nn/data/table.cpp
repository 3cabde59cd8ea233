// RFC 4180, tried with each separator. If none fits, the error is that of the one that got furthest.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <heddle/nn/data/table.h>
#include <heddle/nn/data/text.h>
#include <heddle/nn/data/words.h>
#include <heddle/tensor/check.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

namespace heddle::data {
namespace {

using Cells = std::vector<std::string>;

// A title and notes may fill this many rows above the header.
constexpr int kRowsAboveHeader = 100;

class Parser {
 public:
  Parser(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  // The next row that is not empty.
  std::optional<TableRow> next() {
    while (!rest_.empty()) {
      TableRow row{.line = line_};
      for (bool more = true; more;) {
        rest_ = unindented(rest_);
        std::optional<std::string> cell = quoted_cell();
        row.cells.push_back(cell ? std::move(*cell) : plain_cell());
        more = rest_.starts_with(separator_);
        rest_.remove_prefix(rest_.empty() ? 0 : 1);
      }
      ++line_;
      if (std::ranges::any_of(row.cells, [](const auto& cell) { return !split_words(cell).empty(); })) return row;
    }
    return {};
  }

  // Why the last row is malformed, if it is.
  std::string take_fault() { return std::exchange(fault_, {}); }

 private:
  static std::string_view unindented(std::string_view text) {
    return text.substr(std::min(text.find_first_not_of(' '), text.size()));
  }

  std::string plain_cell() {
    const std::string_view cell = rest_.substr(0, rest_.find_first_of(std::string{separator_, '\n'}));
    rest_.remove_prefix(cell.size());
    return std::string(cell.substr(0, cell.find_last_not_of(' ') + 1));
  }

  std::optional<std::string> quoted_cell() {
    if (!rest_.starts_with('"')) return {};
    std::string cell;
    size_t at = 1;
    bool closed = false;
    while (at < rest_.size() && !closed) {
      const bool doubled = rest_.substr(at).starts_with("\"\"");
      closed = rest_[at] == '"' && !doubled;
      if (!closed) cell += rest_[at];
      at += doubled ? 2 : 1;
    }
    const std::string_view after = unindented(rest_.substr(at));
    const bool whole = closed && (after.empty() || after[0] == separator_ || after[0] == '\n');
    const auto breaks = std::ranges::count(cell, '\n');
    // Many TSV files never quote, so there a quote that is not closed, or that would swallow a row, is text.
    if (separator_ == '\t' && (!whole || (breaks > 0 && cell.find('\t') != std::string::npos))) return {};
    if (!whole) {
      fault_ = "has a quote that does not close at the end of its cell; write a quote inside a cell as \"\"";
      return {};
    }
    line_ += breaks;
    rest_ = after;
    return cell;
  }

  std::string_view rest_;
  char separator_;
  int64_t line_ = 1;
  std::string fault_;
};

// Where the columns are, if they are all numbers.
std::vector<size_t> numbered_places(const Cells& columns) {
  std::vector<size_t> places;
  for (const std::string& column : columns) {
    size_t number = 0;
    const char* end = column.data() + column.size();
    if (std::from_chars(column.data(), end, number).ptr != end || column.empty()) return {};
    require(number > 0, "read_table: there is no column {}; the first is 1", column);
    places.push_back(number - 1);
  }
  return places;
}

bool same_name(const std::string& a, const std::string& b) {
  return tokenize_words(a, {.lower_case = true}) == tokenize_words(b, {.lower_case = true});
}

// What one separator makes of the text.
struct Attempt {
  bool found = false;  // a header, or a first row that is wide enough
  std::vector<TableRow> rows;
  int64_t line = 0;
  std::string fault;
};

Attempt attempt(std::string_view text, char separator, const Cells& columns) {
  Parser parser(text, separator);
  std::vector<size_t> places = numbered_places(columns);
  const bool named = places.empty();
  std::optional<TableRow> first = parser.next();
  for (int above = 0; named; ++above, first = parser.next()) {
    if (!first || above > kRowsAboveHeader) return {};
    parser.take_fault();  // a title follows no rules
    places.clear();
    for (const std::string& name : columns) {
      const auto is_it = [&](const std::string& cell) { return same_name(cell, name); };
      if (std::ranges::count_if(first->cells, is_it) > 1)
        return {true, {}, first->line, message("has two columns called '{}'", name)};
      places.push_back(std::ranges::find_if(first->cells, is_it) - first->cells.begin());
    }
    if (std::ranges::max(places) < first->cells.size()) break;
  }
  if (!first || std::ranges::max(places) >= first->cells.size()) return {};
  if (first->cells.size() == 1 && separator != ',') return {};  // any separator gives one column, so try the others

  Attempt result{.found = true};
  for (auto row = named ? parser.next() : first; row; row = parser.next()) {
    result.line = row->line;
    result.fault = parser.take_fault();
    if (result.fault.empty() && row->cells.size() != first->cells.size()) {
      result.fault = message("has {} cell(s), but line {} has {}; a cell that holds a {} or a line break needs quotes",
                             row->cells.size(), first->line, first->cells.size(),
                             separator == '\t' ? "tab" : message("'{}'", separator));
    }
    if (!result.fault.empty()) break;
    Cells& cells = result.rows.emplace_back(TableRow{.line = row->line}).cells;
    for (const size_t place : places) cells.push_back(row->cells[place]);
  }
  return result;
}

}  // namespace

std::vector<TableRow> read_table(const std::string& path, const Cells& columns) {
  require(!columns.empty(), "read_table: no column of {} is asked for", path);
  const std::string text = read_text(path);
  Attempt best;
  for (const char separator : {'\t', ';', ','}) {
    Attempt next = attempt(text, separator, columns);
    if (next.found && next.fault.empty() && !next.rows.empty()) return std::move(next.rows);
    if (next.found && (!best.found || next.line > best.line)) best = std::move(next);
  }
  require(best.fault.empty(), "read_table: line {} of {} {}", best.line, path, best.fault);
  const std::optional<TableRow> first = Parser(text, ',').next();
  if (best.found || !first) fail("read_table: {} has no rows of data", path);
  require(numbered_places(columns).empty(),
          "read_table: line {} of {} is too short for the columns {}; tabs, semicolons or commas must separate them",
          first->line, path, fmt::format("{}", fmt::join(columns, ", ")));
  fail("read_table: no header in {} has the columns '{}'; give their names, or numbers from 1 if there is no header",
       path, fmt::format("{}", fmt::join(columns, "', '")));
}

}  // namespace heddle::data
