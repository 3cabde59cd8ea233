// Attention over a pattern that has parts: gather, attend, scatter and merge.
#pragma once

#include <heddle/autograd/attention/attend.h>

namespace heddle::attention {

// For as many queries as keys, with no score rule and no padding on the left.
Attended attend_in_parts(const Tensor& q, const Tensor& k, const Tensor& v, const Options& options,
                         std::span<const Pattern::Part> parts);

}  // namespace heddle::attention
