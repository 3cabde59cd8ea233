// A stable sort by bucket turns the rule into a sliding window and a test of equality. The cache has a ring of rows for
// each bucket. Here each round is a head of its own, and padding has one further bucket.
#include <heddle/nn/attention/buckets.h>
#include <heddle/nn/attention/tools.h>

namespace heddle::attention {
namespace {

Score same_bucket(const Tensor& buckets) {
  static const Score same = score(
      [](Expr s, Expr batch, Expr head, Expr i, Expr j, Expr buckets, Expr strides) {
        const auto of = [&](const Expr& token) {
          return cast(buckets[start_of(strides, batch, head) + token], DType::f32);
        };
        return where(of(i) == of(j), s, -INFINITY);
      },
      {tensor({0}), tensor({0})});
  return same.with({buckets, strides_of(buckets)});
}

}  // namespace

Buckets::Buckets(int64_t count, int64_t radius, bool sees_itself)
    : count_(at_least(1, "the number of buckets", count)),
      ring_(at_least(0, "the radius", radius) + 1),
      sees_itself_(sees_itself),
      window_(sees_itself ? local(radius) : local(radius) & rule([](Expr, Expr i, Expr j) { return i != j; })) {}

Attended Buckets::operator()(const Inputs& in, const Tensor& k, const Tensor& buckets) const {
  const Tensor rows = cat({k, ungrouped(in.v, k.size(1))}, -1);
  const Tensor own = where(in.real(), buckets.flatten(1, 2), count_);
  const Attended all = in.past == 0 ? sorted(in, rows, own) : step(in, rows, own);
  const auto by_round = [&](const Tensor& x) { return unbind(x.unflatten(1, {k.size(1), -1}), 2); };
  const std::vector<Tensor> totals = by_round(all.logsumexp);
  std::vector<Attended> rounds;
  for (const Tensor& output : by_round(all.output)) rounds.push_back({output, totals[rounds.size()]});
  return merge(rounds);
}

Attended Buckets::sorted(const Inputs& in, const Tensor& keys_and_values, const Tensor& buckets) const {
  const auto [ascending, order] = sort(buckets);
  const auto in_order = [&, &order = order](const Tensor& x) {
    return take_rows(x, order.reshape({x.size(0), x.size(1), -1})).reshape(order.shape() + x.size(3));
  };
  const Tensor rows = in_order(keys_and_values);
  const Attended mixed = attend_packed(in_order(in.q), rows, in.options(window_, same_bucket(ascending)));

  if (in.memory != nullptr) {
    const Tensor counts = scatter_sum(buckets.shape().with(2, count_ + 1), 2, buckets, ones_like(buckets));
    const Tensor count = gather(counts, 2, ascending);
    const Tensor rank = arange(in.length(), rows.device()) - gather(cumsum(counts, 2), 2, ascending) + count;
    const Tensor places = where(rank < count - ring_, count_, ascending) * ring_ + rank % ring_;
    (*in.memory)["counts"] = counts;
    (*in.memory)["rings"] = sum_rows(rows, places, (count_ + 1) * ring_);
  }
  return {sum_rows(mixed.output, order, in.length()), scatter_sum(order.shape(), 2, order, mixed.logsumexp)};
}

Attended Buckets::step(const Inputs& in, const Tensor& keys_and_values, const Tensor& buckets) const {
  Tensor& counts = (*in.memory)["counts"];
  const Tensor rank = gather(counts, 2, buckets);
  counts = counts + (arange(count_ + 1, buckets.device()) == buckets);
  const Tensor rings = in.memory->put("rings", ungrouped(keys_and_values, buckets.size(1)),
                                      buckets * ring_ + rank % ring_, (count_ + 1) * ring_);
  const Tensor place = arange(ring_, buckets.device());
  const Tensor visible = sees_itself_ ? place <= rank : (place <= rank) & (place != rank % ring_);
  return attend_packed(ungrouped(in.q, buckets.size(1)), take_rows(rings, buckets * ring_ + place),
                       {.score = visible_keys(visible), .dropout = in.dropout});
}

}  // namespace heddle::attention
