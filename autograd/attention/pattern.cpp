// A pattern is a rule and a causal flag. Combining two joins their rules, and the lists of tiles hang off the result.
#include <heddle/autograd/attention/pattern.h>
#include <heddle/autograd/attention/tiling.h>
#include <heddle/autograd/ops/create.h>
#include <heddle/autograd/ops/math.h>
#include <heddle/tensor/check.h>

#include <map>
#include <mutex>

namespace heddle::attention {
namespace {

constexpr size_t kMaxCachedLists = 128;
constexpr size_t kPlaces = 3;  // the head, i and j

}  // namespace

struct Pattern::Rule {
  Rule(Elementwise function, std::vector<std::vector<int64_t>> tables)
      : function(std::move(function)), tables(std::move(tables)) {
    std::vector<Expr> symbols;
    for (size_t slot = 0; slot < kPlaces + this->tables.size(); ++slot)
      symbols.push_back(Expr::input(static_cast<int>(slot), DType::i64));
    const Expr allowed = this->function.on(symbols);
    require(allowed.dtype() == DType::boolean, "attention rule: it gives {}, not bool", allowed.dtype());
    program = compile({allowed}).lowered();
    for (size_t k = 0; k < this->tables.size(); ++k) {
      require(!program.reads_element(static_cast<int>(kPlaces + k)),
              "attention rule: a table must be indexed, as in table[j]");
    }
  }

  Elementwise function;
  std::vector<std::vector<int64_t>> tables;
  Program program;
  std::mutex mutex;
  std::map<std::array<int64_t, 6>, TileList> lists;
};

Pattern::Pattern(const Elementwise& rule, TensorList tables) {
  std::vector<std::vector<int64_t>> copies;
  for (const Tensor& table : tables) {
    require(!is_floating(table.dtype()) && table.numel() > 0, "attention rule: a table must hold integers or bools");
    copies.push_back(table.to_vector<int64_t>());
  }
  rule_ = std::make_shared<Rule>(rule, std::move(copies));
}

Pattern causal() {
  Pattern pattern;
  pattern.causal_ = true;
  return pattern;
}

Pattern Pattern::join(const Pattern& a, const Pattern& b, bool both) {
  Pattern joined;
  joined.causal_ = both ? a.causal_ || b.causal_ : a.causal_ && b.causal_;
  if (both && (a.rule_ == nullptr || b.rule_ == nullptr)) {
    joined.rule_ = a.rule_ != nullptr ? a.rule_ : b.rule_;
    return joined;
  }
  std::vector<std::vector<int64_t>> tables;
  for (const Pattern* part : {&a, &b}) {
    if (part->rule_ != nullptr) tables.insert(tables.end(), part->rule_->tables.begin(), part->rule_->tables.end());
  }
  const auto function = [a, b, both](std::span<const Expr> x) {
    size_t next = kPlaces;
    const auto allows = [&](const Pattern& part) {
      Expr order = part.causal_ ? x[2] <= x[1] : Expr(true);
      if (part.rule_ == nullptr) return order;
      std::vector<Expr> own(x.begin(), x.begin() + kPlaces);
      while (own.size() < kPlaces + part.rule_->tables.size()) own.push_back(x[next++]);
      return order && part.rule_->function.on(own);
    };
    const Expr first = allows(a);
    return std::vector{both ? first && allows(b) : first || allows(b)};
  };
  joined.rule_ = std::make_shared<Rule>(Elementwise("attention rule", kPlaces + tables.size(), function), tables);
  return joined;
}

Pattern operator&(const Pattern& a, const Pattern& b) { return Pattern::join(a, b, true); }
Pattern operator|(const Pattern& a, const Pattern& b) { return Pattern::join(a, b, false); }

TileList Pattern::tiles(int64_t heads, int64_t queries, int64_t keys, int64_t capacity, Device device) const {
  if (rule_ == nullptr) return {};
  const std::lock_guard lock(rule_->mutex);
  const std::array<int64_t, 6> key{heads, queries, keys, capacity, static_cast<int64_t>(device.type), device.index};
  if (const auto known = rule_->lists.find(key); known != rule_->lists.end()) return known->second;
  if (rule_->lists.size() == kMaxCachedLists) rule_->lists.clear();
  const HostTiles found = find_tiles(rule_->program, rule_->tables, heads, queries, keys, capacity);
  return rule_->lists[key] = {found.heads, tensor(found.tiles, device), tensor(found.masks, device)};
}

Tensor Pattern::mask(int64_t heads, int64_t queries, int64_t keys, Device device) const {
  std::vector<Tensor> args{arange(heads, device).reshape({heads, 1, 1}),
                           arange(keys - queries, keys, 1, device).unsqueeze(1), arange(keys, device)};
  Tensor order = causal_ ? args[2] <= args[1] : ones({queries, keys}, {DType::boolean, device});
  if (rule_ == nullptr) return order;
  for (size_t k = 0; k < rule_->tables.size(); ++k) {
    const bool read = rule_->program.is_table(static_cast<int>(kPlaces + k));
    args.push_back(read ? tensor(rule_->tables[k], device) : args[2]);
  }
  return order & rule_->function.call(std::vector<TensorOrScalar>(args.begin(), args.end()));
}

}  // namespace heddle::attention
