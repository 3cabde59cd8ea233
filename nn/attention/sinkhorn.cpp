// Sinkhorn attention and SortCut (Tay et al., 2020): a small network sorts the blocks softly, and each block attends to
// itself and to the mixture of blocks that lands beside it. It costs N block + N² / block.
// The causal form sums up only tokens so far and mixes only earlier blocks, and it normalises rows alone, because
// normalising columns would let later blocks change earlier ones.
#include <heddle/nn/attention/tools.h>

namespace heddle::attention {
namespace {

Tensor normalized(const Tensor& logits, int64_t dim) {
  const Tensor total = logsumexp(logits, dim, true);
  return logits - where(total == -INFINITY, 0, total);
}

class Sinkhorn : public Mechanism {
 public:
  Sinkhorn(const Sizes& sizes, const SinkhornOptions& options)
      : options_(options),
        block_(std::min(options.block, options.max_length)),
        own_block_(block_local(block_)),
        sorter_(add("sorter", nn::Linear(sizes.width, sizes.kv_heads * blocks_in(options.max_length, block_)))) {}

 private:
  // (batch, heads, summaries, blocks).
  Tensor logits(const Inputs& in, const Tensor& summaries, int64_t blocks) const {
    Tensor raw = widen(sorter_(summaries)).unflatten(2, {in.k.size(1), -1}).transpose(1, 2).narrow(3, 0, blocks);
    if (training()) raw = raw - log(-log(clamp_min(rand_like(raw), 1e-9)));  // Gumbel noise
    return raw / options_.temperature;
  }

  // Each block as one row, and back.
  Tensor as_rows(const Tensor& x) const { return whole_blocks(x, block_).unflatten(2, {-1, block_}).flatten(3); }
  Tensor mixed_by(const Tensor& weights, const Tensor& x) const {
    return matmul(weights.to(x.dtype()), as_rows(x)).unflatten(3, {block_, -1}).flatten(2, 3);
  }

  Tensor sorting_weights(const Inputs& in) const {
    const Tensor x = whole_blocks(in.x, block_).unflatten(1, {-1, block_});
    const Tensor first = arange(0, in.length(), block_, x.device());
    if (in.causal) {
      const Tensor summaries = (pad(cumsum(x.sum(2), 1), {0, 0, 1, -1}) + x.select(2, 0)) / (first + 1).unsqueeze(1);
      return exp(normalized(where(first < first.unsqueeze(1), logits(in, summaries, x.size(1)), -INFINITY), -1));
    }
    const Tensor sizes = clamp(in.counts() - first, 0, block_).mT();
    const Tensor real = (sizes > 0).unsqueeze(1);
    Tensor z = where(real & real.mT(), logits(in, x.sum(2) / clamp_min(sizes, 1), x.size(1)), -INFINITY);
    for (int64_t round = 0; round < options_.iterations; ++round) z = normalized(normalized(z, -2), -1);
    return exp(z);
  }

  Tensor mix(const Inputs& in) const override {
    check_length("Sinkhorn", in, options_.max_length);
    if (in.past > 0) return in.length() > 1 ? in_pieces(in, 1) : step(in);
    const Tensor weights = options_.cut > 0 ? sorting_weights(in).slice(2, 0, options_.cut) : sorting_weights(in);
    const Tensor rows = packed(in);
    const Tensor sorted = mixed_by(weights, rows);
    const Tensor holds_a_token =
        mixed_by(weights.detach(), in.real().unsqueeze(-1).to(weights.dtype())).squeeze(-1) > 0;
    Options of_sorted{.score = visible_keys(ungrouped(holds_a_token, in.q.size(1))), .dropout = in.dropout};
    if (options_.cut > 0) return attend_packed(in.q, sorted, of_sorted).output;

    if (in.memory != nullptr) {
      in.memory->write("rows", rows, 0);
      (*in.memory)["sum"] = in.x.sum(1, true);
      (*in.memory)["sorted"] = take_rows(sorted, block_of(clamp_min(in.counts() - 1, 0)));
    }
    of_sorted.pattern = own_block_;
    const Attended far = attend_packed(whole_blocks(in.q, block_), sorted, of_sorted);
    return merge({attend(in.q, in.k, in.v, in.options(own_block_)),
                  {far.output.narrow(2, 0, in.length()), far.logsumexp.narrow(2, 0, in.length())}})
        .output;
  }

  Tensor block_of(const Tensor& position) const {
    return position - position % block_ + arange(block_, position.device());
  }

  Tensor step(const Inputs& in) const {
    nn::Memory& memory = *in.memory;
    const Tensor position = in.before();
    const int64_t blocks = in.past / block_ + 1;
    const Tensor rows = memory.put("rows", packed(in), position, blocks * block_);
    memory["sum"] = memory["sum"] + in.x;
    if (in.offsets.defined() || in.past % block_ == 0) {
      const Tensor earlier = (arange(blocks, rows.device()) < floor_divide(position, block_)).unsqueeze(1);
      const Tensor z = where(earlier, logits(in, memory["sum"] / (position + 1), blocks), -INFINITY);
      const Tensor sorted = mixed_by(exp(normalized(z, -1)), rows.narrow(2, 0, blocks * block_));
      memory["sorted"] = where((position % block_ == 0).unsqueeze(1), sorted, memory["sorted"]);
    }
    return attend_packed(in.q, cat({memory["sorted"], take_rows(rows, block_of(position))}, 2),
                         {.dropout = in.dropout,
                          .key_starts = where(position < block_, block_, 0).flatten(),
                          .key_lengths = (block_ + position % block_ + 1).flatten()})
        .output;
  }

  SinkhornOptions options_;
  int64_t block_;
  Pattern own_block_;
  nn::Linear sorter_;
};

}  // namespace

Variant sinkhorn(const SinkhornOptions& options) {
  at_least(1, "max_length", options.max_length);
  at_least(1, "the number of iterations", options.iterations);
  require(options.temperature > 0, "Sinkhorn: the temperature {} is not positive", options.temperature);
  if (at_least(0, "the cut", options.cut) == 0) return Variant::of<Sinkhorn>({"Sinkhorn"}, options);
  return Variant::of<Sinkhorn>({"SortCut", "every query reads blocks that are chosen from the whole sequence"},
                               options);
}

}  // namespace heddle::attention
