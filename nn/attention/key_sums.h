// KeySums: what the kernel variants share. Without a softmax, the sum over keys can be taken before the product with a
// query, so it is one small matrix, which is also all that the cache keeps.
#pragma once

#include <heddle/nn/attention/mechanism.h>

namespace heddle::attention {

class KeySums {
 public:
  explicit KeySums(const Inputs& in) : in_(in) {}

  // exp(logits), and 0 at the padding. To stay finite it is divided by about the largest so far, along the length, and
  // the sums below make up for that. The largest is of each feature, or with `by_feature` false of them all.
  Tensor exponentials(const Tensor& logits, bool by_feature);

  // For each query, the sum of (q · k) v over the keys that it sees. `name` is that of the state in the cache.
  // The exponentials are k, or with `scaled_values` v.
  Tensor operator()(const char* name, const Tensor& q, const Tensor& k, const Tensor& v,
                    bool scaled_values = false) const;

  // The same for the layer's values, and the sum of the weights alone.
  std::pair<Tensor, Tensor> of_values(const Tensor& q, const Tensor& k) const;

 private:
  const Inputs& in_;
  Tensor scale_, earlier_scale_;  // their logarithms: at each token, and at the end of the last call
};

}  // namespace heddle::attention
