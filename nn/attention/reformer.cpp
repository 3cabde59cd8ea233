// Reformer (Kitaev, Kaiser and Levskaya, 2020): the keys are the queries at unit length, and random rotations hash
// similar ones into one bucket. Each round costs N (radius + buckets + log N).
#include <heddle/nn/attention/buckets.h>
#include <heddle/nn/attention/tools.h>

namespace heddle::attention {
namespace {

class Reformer : public Mechanism {
 public:
  Reformer(const Sizes& sizes, const ReformerOptions& options)
      : count_(options.buckets),
        buckets_(options.buckets, options.radius, false),
        rotations_(add_buffer("rotations", randn({at_least(1, "the number of rounds", options.rounds),
                                                  blocks_in(options.buckets, 2), sizes.head_width}))) {}

 private:
  Tensor mix(const Inputs& in) const override {
    if (in.past > 0 && in.length() > 1) return in_pieces(in, 1);
    // The largest of [qR, -qR] is the largest of qR in size, and its sign.
    const Tensor turned = linear(in.q.detach(), rotations_.flatten(0, 1)).unflatten(3, {rotations_.size(0), -1});
    const Tensor axis = abs(turned).argmax(-1, true);
    const Tensor buckets = (2 * axis + (gather(turned, -1, axis) < 0)) % count_;
    const auto [output, total] = buckets_(in, normalize(in.q, -1), buckets.squeeze(-1).mT());
    // A token would outscore every other key, so it sees itself only if it has none.
    return where((total == -INFINITY).unsqueeze(-1), ungrouped(in.v, in.q.size(1)), output);
  }

  int64_t count_;
  Buckets buckets_;
  nn::Parameter rotations_;
};

}  // namespace

Variant reformer(const ReformerOptions& options) {
  return Variant::of<Reformer>({.name = "Reformer", .keys = false}, options);
}

}  // namespace heddle::attention
