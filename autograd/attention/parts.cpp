// Each kind of part is a few views or gathers around one ordinary call.
#include <heddle/autograd/attention/parts.h>
#include <heddle/autograd/ops/create.h>
#include <heddle/autograd/ops/index.h>
#include <heddle/autograd/ops/join.h>
#include <heddle/autograd/ops/math.h>
#include <heddle/autograd/ops/reduce.h>
#include <heddle/tensor/check.h>

#include <cmath>

namespace heddle::attention {
namespace {

// Tokens a period apart become neighbours, in a sample of their own.
Attended folded(const Tensor& q, const Tensor& k, const Tensor& v, Options options, int64_t period) {
  const int64_t length = q.size(2);
  const int64_t rows = (length + period - 1) / period;
  // Where nothing tells heads or samples apart, each remainder can be a head, which often takes no copy.
  if (length % period == 0 && q.size(1) == k.size(1) && !options.pattern.has_rule() && options.dropout == 0 &&
      !options.key_lengths.defined() && !options.query_lengths.defined()) {
    const auto as_heads = [&](const Tensor& x) { return x.flatten(0, 1).unflatten(1, {rows, period}).transpose(1, 2); };
    const Attended part = attend(as_heads(q), as_heads(k), as_heads(v), options);
    return {part.output.transpose(1, 2).reshape(v.shape()), part.logsumexp.mT().reshape(q.shape().slice(0, 3))};
  }
  const auto fold = [&](const Tensor& x) {
    return pad(x, {0, 0, 0, rows * period - length})
        .unflatten(2, {rows, period})
        .permute({0, 3, 1, 2, 4})
        .flatten(0, 1);
  };
  const auto unfold = [&](const Tensor& x) {
    return x.unflatten(0, {q.size(0), period}).permute({0, 2, 3, 1, 4}).flatten(2, 3).narrow(2, 0, length);
  };
  for (Tensor* lengths : {&options.key_lengths, &options.query_lengths}) {
    if (!lengths->defined() && length % period == 0) continue;
    const Tensor whole = lengths->defined() ? *lengths : full(q.size(0), length, {DType::i64, q.device()});
    *lengths = floor_divide(whole.unsqueeze(1) + arange(period - 1, -1, -1, q.device()), period).flatten();
  }
  const Attended part = attend(fold(q), fold(k), fold(v), options);
  return {unfold(part.output), unfold(part.logsumexp.unsqueeze(-1)).squeeze(-1)};
}

// Those of the sorted tokens that a sequence has. `lengths` becomes how many of them each sample has.
Tensor present(std::vector<int64_t> tokens, const Tensor& x, Tensor& lengths) {
  std::erase_if(tokens, [&](int64_t token) { return token >= x.size(2); });
  Tensor index = tensor(tokens, x.device());
  if (lengths.defined()) lengths = (index < lengths.unsqueeze(1)).sum(1);
  return index;
}

Attended of_queries(const Tensor& q, const Tensor& k, const Tensor& v, Options options,
                    const std::vector<int64_t>& tokens) {
  const Tensor index = present(tokens, q, options.query_lengths);
  const Attended part = attend(index_select(q, 2, index), k, v, options);
  const auto spread = [&](const Tensor& x) {
    return index_add(zeros(x.shape().with(2, q.size(2)), x.options()), 2, index, x);
  };
  return {spread(part.output), where(spread(ones_like(part.logsumexp)) > 0, spread(part.logsumexp), -INFINITY)};
}

Attended of_keys(const Tensor& q, const Tensor& k, const Tensor& v, Options options,
                 const std::vector<int64_t>& tokens) {
  const Tensor index = present(tokens, k, options.key_lengths);
  return attend(q, index_select(k, 2, index), index_select(v, 2, index), options);
}

}  // namespace

Attended attend_in_parts(const Tensor& q, const Tensor& k, const Tensor& v, const Options& options,
                         std::span<const Pattern::Part> parts) {
  std::vector<Attended> results;
  for (const Pattern::Part& part : parts) {
    Options own = options;
    own.pattern = part.pattern;
    if (part.period > 1)
      results.push_back(folded(q, k, v, own, part.period));
    else if (!part.queries.empty())
      results.push_back(of_queries(q, k, v, own, part.queries));
    else
      results.push_back(part.keys.empty() ? attend(q, k, v, own) : of_keys(q, k, v, own, part.keys));
  }
  return merge(results);
}

Attended merge(const std::vector<Attended>& parts) {
  require(!parts.empty(), "attention: there are no results to merge");
  if (parts.size() == 1) return parts[0];
  std::vector<Tensor> totals;
  for (const Attended& part : parts) totals.push_back(part.logsumexp);
  const Tensor total = logsumexp(stack(totals), 0);
  const Tensor shift = where(total == -INFINITY, 0, total);
  Tensor output;
  for (const Attended& part : parts) {
    const Tensor share = part.output * exp(part.logsumexp - shift).unsqueeze(-1);
    output = output.defined() ? output + share : share;
  }
  return {output.to(parts[0].output.dtype()), total};
}

}  // namespace heddle::attention
