// Every epoch sorts the same lengths, so it meets the same shapes as the first, and reuses its plans.
#include <heddle/autograd/ops/create.h>
#include <heddle/autograd/ops/math.h>
#include <heddle/nn/data/buckets.h>
#include <heddle/tensor/check.h>

#include <algorithm>

namespace heddle::data {
namespace {

bool holds_tokens(const Tensor& rows) {
  return (rows.dim() == 2 || rows.dim() == 3) && rows.size(1) > 0 && !is_floating(rows.dtype());
}

std::vector<int64_t> rounded_lengths(const Tensor& rows, const BucketOptions& options) {
  if (!holds_tokens(rows)) return std::vector<int64_t>(rows.size(0));
  const Tensor real = rows != options.padding;
  const Tensor ends = where(rows.dim() == 3 ? real.any(2) : real, arange(rows.size(1), rows.device()) + 1, 1).amax(1);
  std::vector<int64_t> lengths = ends.to_vector<int64_t>();
  for (int64_t& length : lengths)
    length = std::min(((length - 1) / options.multiple + 1) * options.multiple, rows.size(1));
  return lengths;
}

Tensor cut_to_longest(const Tensor& rows, const std::vector<int64_t>& lengths, std::span<const int64_t> indices) {
  int64_t longest = 0;
  for (const int64_t index : indices) longest = std::max(longest, lengths[index]);
  return longest > 0 ? rows.narrow(1, 0, longest) : rows;
}

}  // namespace

Buckets::Buckets(const Samples& samples, const BucketOptions& options) {
  require(holds_tokens(samples.inputs),
          "DataLoader: by_length needs integer inputs of shape (N, length) or (N, length, ids), not {} {}",
          samples.inputs.dtype(), samples.inputs.shape());
  require(options.multiple > 0, "DataLoader: the multiple {} is not positive", options.multiple);
  inputs_ = rounded_lengths(samples.inputs, options);
  targets_ = rounded_lengths(samples.targets, options);
}

void Buckets::sort(std::vector<int64_t>& order) const {
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
    return std::pair{targets_[a], inputs_[a]} < std::pair{targets_[b], inputs_[b]};
  });
  // The inputs grow and shrink in turn, so a batch that spans two target lengths still has similar inputs.
  bool backwards = false;
  for (auto first = order.begin(); first != order.end(); backwards = !backwards) {
    const auto end = std::find_if(first, order.end(), [&](int64_t i) { return targets_[i] != targets_[*first]; });
    if (backwards) std::reverse(first, end);
    first = end;
  }
}

Samples Buckets::cut(const Samples& batch, std::span<const int64_t> indices) const {
  return {cut_to_longest(batch.inputs, inputs_, indices), cut_to_longest(batch.targets, targets_, indices)};
}

void shuffle_batches(std::vector<int64_t>& order, int64_t batch_size, Generator& random) {
  const auto start = [&](int64_t batch) { return order.begin() + batch * batch_size; };
  for (int64_t i = std::ssize(order) / batch_size - 1; i > 0; --i) {
    if (const int64_t other = random.below(i + 1); other != i) std::swap_ranges(start(i), start(i + 1), start(other));
  }
}

}  // namespace heddle::data
