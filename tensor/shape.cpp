// Edits, checks and broadcasting of shapes.
#include <heddle/tensor/check.h>
#include <heddle/tensor/shape.h>

#include <ostream>

namespace heddle {

void Shape::too_many() { fail("shape: a tensor has at most {} dimensions", kMaxRank); }

Shape Shape::with(int i, int64_t value) const {
  Shape result = *this;
  result[i] = value;
  return result;
}

Shape Shape::inserting(int i, int64_t value) const {
  Shape result;
  for (int k = 0; k <= size_; ++k) result.push_back(k == i ? value : values_[k < i ? k : k - 1]);
  return result;
}

Shape Shape::erasing(int i) const { return slice(0, i) + slice(i + 1, size_); }

Shape Shape::slice(int first, int last) const {
  Shape result;
  for (int i = first; i < last; ++i) result.push_back(values_[i]);
  return result;
}

int64_t Shape::checked_numel(const char* op) const {
  int64_t bytes = 8;  // of the widest dtype, with empty dimensions as 1: no stride or byte count can then overflow
  int64_t count = 1;
  for (const int64_t size : *this) {
    require(size >= 0, "{}: the shape {} has a negative size", op, *this);
    require(!__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes),
            "{}: the size of shape {} overflows 64 bits", op, *this);
    count *= size;
  }
  return count;
}

Shape operator+(Shape front, const Shape& back) {
  for (const int64_t value : back) front.push_back(value);
  return front;
}

Shape broadcast_shapes(const char* op, const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (int i = 0; i < shorter.size(); ++i) {
    int64_t& size = result[result.size() - shorter.size() + i];
    require(size == shorter[i] || size == 1 || shorter[i] == 1, "{}: shapes {} and {} do not broadcast", op, a, b);
    if (size == 1) size = shorter[i];
  }
  return result;
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  if (from.size() > to.size()) return false;
  for (int i = 0; i < from.size(); ++i) {
    if (from[i] != 1 && from[i] != to[to.size() - from.size() + i]) return false;
  }
  return true;
}

int wrap_dim(const char* op, int64_t dim, int rank) {
  require(dim >= -rank && dim < rank, "{}: dimension {} is out of range for {} dimensions", op, dim, rank);
  return static_cast<int>(dim < 0 ? dim + rank : dim);
}

std::string to_string(const Shape& shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "(" + text + ")";
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) { return out << to_string(shape); }

}  // namespace heddle
