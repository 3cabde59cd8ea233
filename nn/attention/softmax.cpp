// The kernel hides padding by itself, so most calls go straight to it. Those whose positions it would get wrong, after
// padding on the left or once the cache has dropped keys, go through mix.
#include <heddle/nn/attention/tools.h>

namespace heddle::attention {
namespace {

constexpr int64_t kRoomStep = 32;
constexpr int64_t kMostDenseQueries = 64;  // against a cache whose rows are not in their positions

// Keeps the rows that a later query may see, with room for half as many again. It reads the positions from the device.
void drop_dead_keys(const Inputs& in, const Pattern& pattern) {
  nn::Memory& memory = *in.memory;
  const std::vector<int64_t> positions = memory["positions"].to_vector<int64_t>();
  const std::vector<int64_t> next = (in.before() + in.counts()).to_vector<int64_t>();
  const int64_t room = memory["positions"].size(2);
  std::vector<std::vector<int64_t>> alive(next.size());
  int64_t most = 0;
  for (int64_t sample = 0; sample < std::ssize(next); ++sample) {
    for (int64_t row = 0; row < memory.rows; ++row) {
      const int64_t position = positions[sample * room + row] - 1;
      if (position >= 0 && pattern.may_see_again(in.q.size(1), position, next[sample])) alive[sample].push_back(row);
    }
    most = std::max(most, std::ssize(alive[sample]));
  }
  if (most == memory.rows) return;

  const int64_t new_room = (blocks_in(most + most / 2, kRoomStep) + 1) * kRoomStep;
  std::vector<int64_t> rows;
  for (std::vector<int64_t>& own : alive) {
    own.resize(new_room, -1);
    rows.insert(rows.end(), own.begin(), own.end());
  }
  const Tensor index = tensor(rows, {std::ssize(next), 1, new_room}, in.v.device());
  for (auto& [name, kept] : memory) kept = where((index >= 0).unsqueeze(-1), take_rows(kept, clamp_min(index, 0)), 0);
  memory.rows = most;
}

class Patterned : public Softmax {
 public:
  Patterned(const Sizes& sizes, const PatternMaker& make)
      : two_sided_(make(sizes, false)), causal_(make(sizes, true)) {}

 private:
  Pattern pattern(const Inputs& in) const override { return in.causal ? causal_ : two_sided_; }

  Pattern two_sided_, causal_;
};

}  // namespace

Tensor Softmax::operator()(Inputs in, const nn::Context& context) const {
  const Pattern own = pattern(in);
  in.causal = in.causal || own.is_causal();
  const bool cached = !in.cross && context.cache != nullptr;
  const bool shifted = !in.cross && context.starts.defined();
  require(!cached || in.causal, "attention: only causal attention can decode with a cache");
  const Score edit = score(in);
  // The last query stands at the last key, so padding on either side, or decoding, would move the others.
  const bool ragged = context.lengths.defined() || context.starts.defined() || context.memory_lengths.defined() ||
                      context.cache != nullptr;
  require(!in.cross || !ragged || !(own.has_rule() || own.is_causal() || edit.defined()),
          "attention: with padding or a cache, cross-attention cannot have a pattern or a score rule");
  if ((own.has_rule() && (cached || shifted)) || (edit.defined() && shifted)) return Mechanism::operator()(in, context);

  in.lengths = context.lengths;
  Options options = in.options(own, edit);
  if (in.cross) options.key_lengths = context.memory_lengths;
  if (shifted) {
    const int64_t end = context.offset() + in.length();
    options.key_starts = cached ? clamp_max(context.starts, end) : context.starts;
    in.q = where(arange(context.offset(), end, 1, in.q.device()).unsqueeze(1) >= context.starts.reshape({-1, 1, 1, 1}),
                 in.q, 0);
  }
  if (cached) {
    options.key_count = context.offset() + in.length();
    in.k = context.cache->of(*this).write("keys", in.k, context.offset());
    in.v = context.cache->of(*this).write("values", in.v, context.offset());
  }
  if (context.weights != nullptr) context.weights->push_back(weights(in.q, in.k, options));
  return attend(in.q, in.k, in.v, options).output;
}

Tensor Softmax::mix(const Inputs& in) const {
  const Options options = in.options(pattern(in), score(in));
  if (in.memory == nullptr) return attend(in.q, in.k, in.v, options).output;

  // Positions are kept from 1, so that the zeros of spare room mean no key.
  nn::Memory& memory = *in.memory;
  const bool in_place = !in.offsets.defined() && memory.rows == in.past;
  if (!in_place && in.length() > kMostDenseQueries) return in_pieces(in, kMostDenseQueries);
  const Tensor positions = memory.write("positions", in.hide(in.positions().unsqueeze(-1) + 1), memory.rows);
  const Tensor k = memory.write("keys", in.k, memory.rows);
  const Tensor v = memory.write("values", in.v, memory.rows);
  memory.rows += in.length();
  Options later{.pattern = options.pattern, .score = options.score, .dropout = in.dropout};
  if (in_place) {
    later.key_count = memory.rows;
  } else {
    later.query_positions = in.positions();
    later.key_positions = positions - 1;
  }
  Tensor mixed = (in.past == 0 ? attend(in.q, in.k, in.v, options) : attend(in.q, k, v, later)).output;
  if (options.pattern.has_rule() && (in.length() > 1 || memory.rows == k.size(2))) drop_dead_keys(in, options.pattern);
  return mixed;
}

Variant::Variant(const Pattern& pattern, const Score& score)
    : make_([=](const Sizes&) { return std::make_shared<Softmax>(pattern, score); }) {}

Variant patterned(const PatternMaker& make, const Traits& traits) { return Variant::of<Patterned>(traits, make); }

}  // namespace heddle::attention
