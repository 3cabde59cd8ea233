// Attention within buckets, which Reformer and the causal Routing Transformer share. A query sees the keys of its own
// bucket that are within `radius` places of it there. That depends only on the tokens so far, whereas the papers'
// chunks of the sorted sequence move when later tokens arrive.
#pragma once

#include <heddle/nn/attention/mechanism.h>

namespace heddle::attention {

class Buckets {
 public:
  Buckets(int64_t count, int64_t radius, bool sees_itself);

  // `buckets` is (batch, heads, rounds, length), and the rounds' results are merged. After the first call with a
  // cache, it takes one token at a time.
  Attended operator()(const Inputs& in, const Tensor& k, const Tensor& buckets) const;

 private:
  Attended sorted(const Inputs& in, const Tensor& keys_and_values, const Tensor& buckets) const;
  Attended step(const Inputs& in, const Tensor& keys_and_values, const Tensor& buckets) const;

  int64_t count_, ring_;
  bool sees_itself_;
  Pattern window_;
};

}  // namespace heddle::attention
