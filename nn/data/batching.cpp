// Picking rows, and cropping and mirroring those that are images.
#include <heddle/autograd/ops/create.h>
#include <heddle/autograd/ops/index.h>
#include <heddle/autograd/ops/math.h>
#include <heddle/nn/data/batching.h>

namespace heddle::data {
namespace {

void crop(const std::byte* image, std::byte* result, int64_t height, int64_t width, int64_t pixel, const Pick& pick) {
  std::fill_n(result, height * width * pixel, std::byte{});
  // The columns that fall inside the image, before mirroring.
  const int64_t first = std::max<int64_t>(0, -pick.right);
  const int64_t count = std::min(width, width - pick.right) - first;
  if (count <= 0) return;
  for (int64_t y = std::max<int64_t>(0, -pick.down); y < std::min(height, height - pick.down); ++y) {
    const std::byte* from = image + ((y + pick.down) * width + first + pick.right) * pixel;
    std::byte* line = result + y * width * pixel;
    if (!pick.mirrored) {
      std::copy_n(from, count * pixel, line + first * pixel);
      continue;
    }
    // Byte by byte of the pixel, because a pixel is too short to be worth a call to memcpy.
    for (int64_t b = 0; b < pixel; ++b) {
      for (int64_t x = 0; x < count; ++x) line[(width - 1 - first - x) * pixel + b] = from[x * pixel + b];
    }
  }
}

}  // namespace

HostRows::HostRows(const Tensor& tensor)
    : shape(tensor.shape()), dtype(tensor.dtype()), bytes(tensor.numel() * size_of(dtype)) {
  tensor.read(bytes.data(), dtype, tensor.numel());
}

void HostRows::take(const HostRows& source, std::span<const Pick> picks, bool images) {
  shape = source.shape.with(0, std::ssize(picks));
  dtype = source.dtype;
  const int64_t row = std::ssize(source.bytes) / source.shape[0];
  bytes.resize(row * picks.size());
  std::byte* to = bytes.data();
  for (const Pick& pick : picks) {
    const std::byte* from = source.bytes.data() + pick.index * row;
    if (images && pick.moves())
      crop(from, to, shape[1], shape[2], shape[3] * size_of(dtype), pick);
    else
      std::copy_n(from, row, to);
    to += row;
  }
}

void HostRows::append(const HostRows& other) {
  shape[0] += other.shape[0];
  bytes.insert(bytes.end(), other.bytes.begin(), other.bytes.end());
}

Tensor take(const Tensor& source, std::span<const Pick> picks, bool images) {
  std::vector<int64_t> numbers;
  for (const Pick& pick : picks)
    numbers.insert(numbers.end(), {pick.index, pick.down, pick.right, pick.mirrored ? 1 : 0});
  const Tensor table = tensor(numbers, {std::ssize(picks), 4}, source.device());
  if (!images) return index_select(source, 0, table.select(1, 0));

  const auto column = [&](int i) { return table.select(1, i).unsqueeze(1).unsqueeze(2); };
  const int64_t height = source.size(1);
  const int64_t width = source.size(2);
  const Tensor across = arange(width, source.device());
  const Tensor y = arange(height, source.device()).unsqueeze(1) + column(1);
  const Tensor x = where(column(3) == 1, width - 1 - across, across) + column(2);
  const Tensor inside = (y >= 0) & (y < height) & (x >= 0) & (x < width);
  const Tensor pixels = index_select(source.flatten(0, 2), 0, where(inside, (column(0) * height + y) * width + x, 0));
  return masked_fill(pixels, ~inside.unsqueeze(-1), 0);
}

}  // namespace heddle::data
