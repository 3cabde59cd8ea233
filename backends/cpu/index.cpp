// Gather, scatter-add, scan and sort.
#include <heddle/backends/cpu/kernels.h>
#include <heddle/backends/cpu/pool.h>
#include <heddle/backends/cpu/simd/product.h>

#include <cmath>
#include <cstring>

namespace heddle::cpu {
namespace {

// The index's elements as rows, and where each row starts in the index, in the tensor that it points into, and in
// the tensor that has its own shape.
class Rows {
 public:
  Rows(const Operand& index, const Operand& indexed, const Operand& plain, int dim)
      : limit(indexed.shape()[dim]),
        jump(indexed.layout.strides[dim]),
        starts_{index.layout, {index.shape(), indexed.layout.strides.with(dim, 0)}, plain.layout} {
    // A row takes in as many of the last dimensions as are evenly spaced in all three.
    int last = index.shape().size();
    for (; last > 0; --last) {
      const int64_t size = index.shape()[last - 1];
      for (int t = 0; t < 3 && length == 1; ++t) steps[t] = starts_[t].strides[last - 1];
      const auto even = [&](int t) { return starts_[t].strides[last - 1] == steps[t] * length; };
      if (size != 1 && !(even(0) && even(1) && even(2))) break;
      length *= size;
    }
    for (Layout& layout : starts_)
      layout = Layout{layout.shape.slice(0, last), layout.strides.slice(0, last)}.collapsed();
    count = starts_[0].shape.numel();
    whole = steps == std::array<int64_t, 3>{0, 1, 1};
  }

  std::array<int64_t, 3> start(int64_t row) const {
    return {starts_[0].offset_of(row), starts_[1].offset_of(row), starts_[2].offset_of(row)};
  }

  // Whole rows lie anywhere in a table, so the processor cannot foresee them. This asks for one that is soon needed.
  template <class T>
  void prefetch_after(int64_t row, const int64_t* index, const T* indexed) const {
    constexpr int64_t kAhead = 6;
    constexpr int64_t kLine = 64 / sizeof(T);
    if (row + kAhead >= count) return;
    const int64_t place = std::clamp<int64_t>(index[starts_[0].offset_of(row + kAhead)], 0, limit - 1);
    const T* first = indexed + starts_[1].offset_of(row + kAhead) + place * jump;
    for (int64_t i = 0; i < std::min(length, 16 * kLine); i += kLine) __builtin_prefetch(first + i);
  }

  int64_t limit, jump;  // the size and the stride of the indexed dimension
  int64_t count = 0, length = 1;
  std::array<int64_t, 3> steps{};
  bool whole = false;  // a row has one index and is dense on both sides, as in an embedding

 private:
  std::array<Layout, 3> starts_;
};

template <class Bits>
Kernel gather_elements(const Launch& launch, const Rows& rows) {
  return [&launch, rows, tasks = tasks_for(rows.count * rows.length * (rows.whole ? 1 : 4))](const Frame& frame) {
    const auto* source = frame.data<Bits>(launch.inputs[0]);
    const auto* index = frame.data<int64_t>(launch.inputs[1]);
    auto* result = frame.data<Bits>(launch.outputs[0]);
    parallel_ranges(rows.count, tasks, [&](int64_t first, int64_t last) {
      for (int64_t row = first; row < last; ++row) {
        const auto at = rows.start(row);
        const auto place = [&](int64_t i) {
          return source + at[1] + i * rows.steps[1] +
                 frame.checked_index(launch, index[at[0] + i * rows.steps[0]], rows.limit) * rows.jump;
        };
        if (rows.whole) rows.prefetch_after(row, index, source);
        if (rows.whole) std::copy_n(place(0), rows.length, result + at[2]);
        for (int64_t i = 0; !rows.whole && i < rows.length; ++i) result[at[2] + i] = *place(i);
      }
    });
  };
}

// Each task owns a range of the result and adds what falls in it, in the index's order, so no sum depends on timing.
template <class T>
Kernel scatter_floats(const Launch& launch, const Rows& rows, bool assigns) {
  const int64_t size = launch.outputs[0].shape().numel();
  const int64_t tasks = tasks_for((assigns ? 0 : size / 2) + (rows.whole ? rows.count * rows.length : 0), 1);
  return [&launch, rows, size, tasks, assigns, &loops = product_loops()](const Frame& frame) {
    const auto* source = frame.data<T>(launch.inputs[0]);
    const auto* index = frame.data<int64_t>(launch.inputs[1]);
    auto* result = frame.data<T>(launch.outputs[0]);
    parallel_ranges(size, tasks, [&](int64_t first, int64_t last) {
      if (!assigns) std::fill(result + first, result + last, T{0});
      for (int64_t row = 0; row < rows.count; ++row) {
        const auto at = rows.start(row);
        const auto place = [&](int64_t i) {
          return at[1] + i * rows.steps[1] +
                 frame.checked_index(launch, index[at[0] + i * rows.steps[0]], rows.limit) * rows.jump;
        };
        if constexpr (std::same_as<T, float>) {
          if (rows.whole) {
            const int64_t begin = std::max(place(0), first);
            const int64_t end = std::min(place(0) + rows.length, last);
            if (begin < end) loops.add(source + at[2] + (begin - place(0)), end - begin, result + begin);
            continue;
          }
        }
        for (int64_t i = 0; i < rows.length; ++i) {
          if (const int64_t to = place(i); to >= first && to < last) result[to] += source[at[2] + i * rows.steps[2]];
        }
      }
    });
  };
}

template <class T, class Total, class Fold>
Kernel running(const Launch& launch, int dim, Total start, Fold fold) {
  constexpr int64_t kWidth = 256;
  const Shape& shape = launch.outputs[0].shape();
  const int64_t length = shape[dim];
  const int64_t inner = shape.slice(dim + 1, shape.size()).numel();
  const int64_t strips = ceil_div(inner, kWidth);
  return [=, &launch, units = shape.slice(0, dim).numel() * strips,
          tasks = tasks_for(shape.numel() * 2)](const Frame& frame) {
    parallel_ranges(units, tasks, [&](int64_t first, int64_t last) {
      for (int64_t unit = first; unit < last; ++unit) {
        const int64_t column = unit % strips * kWidth;
        const int64_t width = std::min(kWidth, inner - column);
        const T* x = frame.data<T>(launch.inputs[0]) + unit / strips * length * inner + column;
        T* y = frame.data<T>(launch.outputs[0]) + unit / strips * length * inner + column;
        if (Total total = start; inner == 1) {
          for (int64_t k = 0; k < length; ++k) y[k] = static_cast<T>(total = fold(total, x[k]));
          continue;
        }
        std::array<Total, kWidth> totals;
        std::fill_n(totals.begin(), width, start);
        for (int64_t k = 0; k < length; ++k, x += inner, y += inner) {
          for (int64_t i = 0; i < width; ++i) y[i] = static_cast<T>(totals[i] = fold(totals[i], x[i]));
        }
      }
    });
  };
}

// Unsigned numbers that are in the same order as the values, with the zeros equal and NaN the largest.
std::uint32_t sort_key(float value) {
  if (std::isnan(value)) return UINT32_MAX;
  const auto bits = std::bit_cast<std::uint32_t>(value + 0.0F);
  return bits ^ (-(bits >> 31U) | 1U << 31U);  // with no branch, because signs are unpredictable
}
std::uint64_t sort_key(int64_t value) { return static_cast<std::uint64_t>(value) ^ std::uint64_t{1} << 63U; }

// An entry is a key above its place. No two are equal, so any sort of them is stable.
template <class T, class Entry>
Kernel sort_rows(const Launch& launch, bool descending) {
  constexpr unsigned kHalf = sizeof(Entry) * 4;
  const int64_t length = launch.inputs[0].shape().back();
  const int64_t kept = launch.outputs[0].shape().back();
  const int64_t rows = launch.outputs[0].shape().numel() / kept;
  return [=, &launch, tasks = tasks_for(rows * length * 32)](const Frame& frame) {
    parallel_ranges(rows, tasks, [&](int64_t first, int64_t last) {
      auto* entries = scratch<Entry>(Scratch::left, length);
      for (int64_t row = first; row < last; ++row) {
        const T* x = frame.data<T>(launch.inputs[0]) + row * length;
        for (int64_t i = 0; i < length; ++i)
          entries[i] = Entry{descending ? ~sort_key(x[i]) : sort_key(x[i])} << kHalf | static_cast<Entry>(i);
        if (kept * 8 < length)
          std::partial_sort(entries, entries + kept, entries + length);
        else
          std::sort(entries, entries + length);
        int64_t* order = frame.data<int64_t>(launch.outputs[0]) + row * kept;
        for (int64_t i = 0; i < kept; ++i) order[i] = static_cast<int64_t>(entries[i] << kHalf >> kHalf);
      }
    });
  };
}

}  // namespace

Kernel prepare(const kind::Gather& gather, const Launch& launch) {
  const Rows rows(launch.inputs[1], launch.inputs[0], launch.outputs[0], gather.dim);
  switch (size_of(launch.outputs[0].dtype)) {
    case 1: return gather_elements<std::uint8_t>(launch, rows);
    case 2: return gather_elements<std::uint16_t>(launch, rows);
    case 4: return gather_elements<std::uint32_t>(launch, rows);
    default: return gather_elements<std::uint64_t>(launch, rows);
  }
}

Kernel prepare(const kind::ScatterAdd& scatter, const Launch& launch) {
  const DType dtype = launch.outputs[0].dtype;
  if ((dtype != DType::f32 && dtype != DType::f64) || launch.inputs[1].shape().numel() == 0)
    return reference_kernel(launch);
  const Rows rows(launch.inputs[1], launch.outputs[0], launch.inputs[0], scatter.dim);
  return (dtype == DType::f32 ? scatter_floats<float> : scatter_floats<double>)(launch, rows, scatter.assigns);
}

Kernel prepare(const kind::Scan& scan, const Launch& launch) {
  const DType dtype = launch.outputs[0].dtype;
  const auto larger = [](float a, float b) { return a > b || std::isnan(a) ? a : b; };
  if (dtype == DType::f32 && scan.max) return running<float>(launch, scan.dim, -INFINITY, larger);
  if (dtype == DType::f32) return running<float>(launch, scan.dim, 0.0, std::plus());
  if (dtype == DType::i64 && !scan.max) return running<std::uint64_t>(launch, scan.dim, std::uint64_t{0}, std::plus());
  return reference_kernel(launch);
}

Kernel prepare(const kind::Sort& sort, const Launch& launch) {
  const Operand& x = launch.inputs[0];
  if (x.dtype == DType::f32 && x.shape().back() <= UINT32_MAX)
    return sort_rows<float, std::uint64_t>(launch, sort.descending);
  return x.dtype == DType::i64 ? sort_rows<int64_t, __uint128_t>(launch, sort.descending) : reference_kernel(launch);
}

}  // namespace heddle::cpu
