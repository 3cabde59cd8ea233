// Linformer (Wang et al., 2020): learned matrices project the keys and values along the sequence, down to `rank` rows.
// It costs N rank.
#include <heddle/nn/attention/tools.h>

namespace heddle::attention {
namespace {

class Linformer : public Mechanism {
 public:
  Linformer(const Sizes& /*sizes*/, const LinformerOptions& options) {
    // Each row starts by pooling a stretch of its own. From random signs alone, a token's value would cancel out over
    // the places where it might stand, and learning would hardly start.
    const int64_t rank = at_least(1, "the rank", options.rank);
    const int64_t length = at_least(1, "max_length", options.max_length);
    const Tensor own = floor_divide(arange(length) * rank, length) == arange(rank).unsqueeze(1);
    const Tensor pooling = own / std::sqrt(static_cast<double>(blocks_in(length, rank)));
    of_keys_ = add("key_projection", pooling.clone());
    of_values_ = options.shared ? of_keys_ : add("value_projection", pooling.clone());
  }

 private:
  Tensor mix(const Inputs& in) const override {
    check_length("Linformer", in, of_keys_.size(1));
    const Tensor k = matmul(of_keys_.narrow(1, 0, in.length()), in.k);
    const Tensor v = matmul(of_values_.narrow(1, 0, in.length()), in.v);
    return attend(in.q, k, v, {.dropout = in.dropout}).output;
  }

  nn::Parameter of_keys_, of_values_;
};

}  // namespace

Variant linformer(const LinformerOptions& options) {
  return Variant::of<Linformer>({"Linformer", "each projected key mixes every position, later ones too"}, options);
}

}  // namespace heddle::attention
