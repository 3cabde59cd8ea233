// Stride arithmetic.
#include <heddle/tensor/layout.h>

namespace heddle {

Layout Layout::dense(const Shape& shape, const Dims& order) {
  Layout result{shape, shape};
  const Layout sorted = dense(result.permuted(order).shape);
  for (int i = 0; i < order.size(); ++i) result.strides[order[i]] = sorted.strides[i];
  return result;
}

bool Layout::is_broadcast() const {
  for (int d = 0; d < shape.size(); ++d) {
    if (shape[d] > 1 && strides[d] == 0) return true;
  }
  return false;
}

Dims Layout::memory_order() const {
  const auto moves = [&](int64_t d) { return shape[d] > 1 && strides[d] > 0; };
  Dims order;
  for (int d = 0; d < shape.size(); ++d) order.push_back(d);
  for (int i = 0; i < order.size(); ++i) {
    for (int j = i + 1; j < order.size(); ++j) {
      if (moves(i) && moves(j) && strides[order[j]] > strides[order[i]]) std::swap(order[i], order[j]);
    }
  }
  return order;
}

Layout Layout::permuted(const Dims& order) const {
  Layout result = *this;
  for (int i = 0; i < order.size(); ++i) {
    result.shape[i] = shape[order[i]];
    result.strides[i] = strides[order[i]];
  }
  return result;
}

Layout Layout::expanded(const Shape& target) const {
  Layout result{target, target};
  for (int d = 0; d < target.size(); ++d) {
    const int own = d - (target.size() - shape.size());
    result.strides[d] = own >= 0 && shape[own] == target[d] ? strides[own] : 0;
  }
  return result;
}

Layout Layout::collapsed() const {
  if (shape.numel() <= 1) return dense({shape.numel()});
  Layout result;
  for (int d = 0; d < shape.size(); ++d) {
    if (shape[d] == 1) continue;
    const int last = result.shape.size() - 1;
    if (last >= 0 && result.strides[last] == strides[d] * shape[d]) {
      result.shape[last] *= shape[d];
      result.strides[last] = strides[d];
    } else {
      result.shape.push_back(shape[d]);
      result.strides.push_back(strides[d]);
    }
  }
  return result;
}

std::optional<Layout> Layout::reshaped(const Shape& target) const {
  if (is_contiguous()) return dense(target);
  // Each collapsed dimension is an evenly spaced run. A new dimension may divide a run, but not straddle two.
  Layout runs = collapsed();
  Layout result{target, target};
  int run = runs.shape.size() - 1;
  for (int d = target.size() - 1; d >= 0; --d) {
    if (runs.shape[run] == 1 && run > 0) --run;
    if (runs.shape[run] % target[d] != 0) return std::nullopt;
    result.strides[d] = runs.strides[run];
    runs.strides[run] *= target[d];
    runs.shape[run] /= target[d];
  }
  return result;
}

int64_t Layout::offset_of(int64_t index) const {
  int64_t offset = 0;
  for (int d = shape.size() - 1; d > 0; --d) {
    offset += index % shape[d] * strides[d];
    index /= shape[d];
  }
  return shape.empty() ? 0 : offset + index * strides[0];
}

}  // namespace heddle
