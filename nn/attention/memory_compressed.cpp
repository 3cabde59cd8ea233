// Memory-compressed attention (Liu et al., 2018): a strided convolution leaves one key and value for each `ratio`
// tokens. It costs N² / ratio. A causal query sees a slot only once all of the slot's tokens have come.
#include <heddle/nn/attention/compressor.h>

namespace heddle::attention {
namespace {

class MemoryCompressed : public Mechanism {
 public:
  MemoryCompressed(const Sizes& sizes, const CompressedOptions& options)
      : ratio_(options.ratio), compress_(add("compressor", Compressor(sizes, options.ratio))) {
    if (options.null_slot) null_ = add("null_slot", zeros({sizes.kv_heads, 1, 2 * sizes.head_width}));
  }

 private:
  // Slot 0 is the null one, and is hidden if there is none.
  Tensor over_slots(const Inputs& in, const Tensor& q, const Tensor& slots, Options options) const {
    options.dropout = in.dropout;
    if (!null_.defined()) options.key_starts = ones(q.size(0), {DType::i64, q.device()});
    return attend_packed(q, slots, options).output;
  }

  Tensor mix(const Inputs& in) const override {
    if (in.past > 0) return in.length() > 1 ? in_pieces(in, 1) : step(in);
    const Tensor rows = packed(in);
    const Shape one = rows.shape().with(2, 1);
    const Tensor slots =
        cat({null_.defined() ? null_.to(rows.dtype()).expand(one) : zeros(one, rows.options()), compress_(rows)}, 2);
    if (!in.causal)
      return over_slots(in, in.q, slots, {.key_lengths = floor_divide(in.counts() - 1, ratio_).flatten() + 2});

    if (in.memory != nullptr) {
      const Tensor group = in.counts() - in.counts() % ratio_ + arange(ratio_, rows.device());
      in.memory->write("slots", slots, 0);
      (*in.memory)["pending"] = take_rows(rows, clamp_max(group, in.length() - 1));
    }
    // Query i sees the slots up to (i + 1) / ratio. With each remainder as a head of its own, that is plain causal
    // order.
    const Tensor q = whole_blocks(pad(in.q, {0, 0, 1, 0}), ratio_).unflatten(2, {-1, ratio_}).transpose(2, 3);
    const Tensor mixed = over_slots(in, q.flatten(1, 2), slots.narrow(2, 0, q.size(3)), {.pattern = causal()});
    return mixed.unflatten(1, {-1, ratio_}).transpose(2, 3).flatten(2, 3).narrow(2, 1, in.length());
  }

  Tensor step(const Inputs& in) const {
    const Tensor position = in.before();
    Tensor& pending = (*in.memory)["pending"];
    pending = where((arange(ratio_, pending.device()) == position % ratio_).unsqueeze(-1), packed(in), pending);
    const Tensor slots =
        in.memory->put("slots", compress_(pending), floor_divide(position, ratio_) + 1, in.past / ratio_ + 2);
    return over_slots(in, in.q, slots, {.key_lengths = floor_divide(position + 1, ratio_).flatten() + 1});
  }

  int64_t ratio_;
  Compressor compress_;
  nn::Parameter null_;
};

}  // namespace

Variant memory_compressed(const CompressedOptions& options) {
  return Variant::of<MemoryCompressed>({"Memory-compressed attention"}, options);
}

}  // namespace heddle::attention
