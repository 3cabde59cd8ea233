// How a loader forms one batch: with memory copies on the host, or with ops on a device. Both give the same values.
// Here images are (N, H, W, C), so that a line of pixels is one run of memory.
#pragma once

#include <heddle/tensor/tensor.h>

#include <cstddef>
#include <span>
#include <vector>

namespace heddle::data {

// A sample to take. Pixel (y, x) of the result is its pixel (y + down, (mirrored ? W - 1 - x : x) + right), or 0.
struct Pick {
  int64_t index = 0;
  int64_t down = 0;
  int64_t right = 0;
  bool mirrored = false;

  bool moves() const { return down != 0 || right != 0 || mirrored; }
};

// A tensor's elements in plain memory, which any thread can copy without recording an op.
struct HostRows {
  HostRows() = default;
  explicit HostRows(const Tensor& tensor);

  // Makes these the picked rows of `source`.
  void take(const HostRows& source, std::span<const Pick> picks, bool images);
  // Adds the rows of `other`, which must have this shape and dtype.
  void append(const HostRows& other);
  Tensor upload(Device device) const { return Tensor::from_host(bytes.data(), shape, {dtype, device}); }

  Shape shape;
  DType dtype = DType::f32;
  std::vector<std::byte> bytes;
};

// HostRows::take for a contiguous tensor on any device.
Tensor take(const Tensor& source, std::span<const Pick> picks, bool images);

}  // namespace heddle::data
