// Gather, scatter-add, scan and sort.
#include <heddle/backends/cpu/kernels.h>
#include <heddle/backends/cpu/pool.h>
#include <heddle/backends/cpu/simd/instructions.h>
#include <heddle/backends/cpu/simd/product.h>

#include <cmath>
#include <cstring>

namespace heddle::cpu {
namespace {

// Calls take(i, index[i]) up to the first bad index, and returns where that is.
template <class Take>
[[gnu::noinline]] int64_t take_dense(const int64_t* index, int64_t i, int64_t end, int64_t limit, const Take take) {
  for (; i < end && is_under(index[i], limit); ++i) take(i, index[i]);
  return i;
}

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

  // Threads that add to strips of the same rows fight over the lines between them, so that needs more work to pay.
  int64_t tasks_to_walk(bool adds) const {
    return adds && steps[1] != 0 ? tasks_for(count * length / 4, 1) : tasks_for(count * length * 4);
  }

  // Calls body(place in the indexed tensor, place in the plain one). If it `adds`, elements that may share a place go
  // to one task, in the index's order, so that no sum depends on timing. Rows that cross the indexed dimension are
  // then shared out in strips.
  template <class Body>
  void each_element(const Launch& launch, const Frame& frame, bool adds, const Body& body) const {
    const auto* index = frame.data<int64_t>(launch.inputs[1]);
    const bool crosses = adds && steps[1] != 0;
    const int64_t tasks = tasks_to_walk(adds);
    const int64_t strip = crosses ? round_up(ceil_div(length, tasks), 32) : length;
    const int64_t together = crosses ? count : 1;
    parallel_ranges(ceil_div(length, strip) * count / together, tasks, [&](int64_t first, int64_t last) {
      // Copies, which the compiler need not read again after each store.
      const auto step = steps;
      const int64_t size = limit;
      const int64_t far = jump;
      const Body take = body;
      const bool along = far == 1 && step == std::array<int64_t, 3>{1, 0, 1};
      const bool across = step == std::array<int64_t, 3>{1, 1, 1};
      for (int64_t unit = first * together; unit < last * together; ++unit) {
        const auto at = start(unit % count);
        int64_t i = unit / count * strip;
        const int64_t end = std::min(i + strip, length);
        // Dense rows have short loops, so that many reads are on their way at once.
        if (along)
          i = take_dense(index + at[0], i, end, size,
                         [=](int64_t j, int64_t place) { take(at[1] + place, at[2] + j); });
        if (across)
          i = take_dense(index + at[0], i, end, size,
                         [=](int64_t j, int64_t place) { take(at[1] + j + place * far, at[2] + j); });
        for (; i < end; ++i) {
          const int64_t place = frame.checked_index(launch, index[at[0] + i * step[0]], size);
          take(at[1] + i * step[1] + place * far, at[2] + i * step[2]);
        }
      }
    });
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
  return [&launch, rows, tasks = tasks_for(rows.count * rows.length)](const Frame& frame) {
    const auto* source = frame.data<Bits>(launch.inputs[0]);
    const auto* index = frame.data<int64_t>(launch.inputs[1]);
    auto* result = frame.data<Bits>(launch.outputs[0]);
    if (!rows.whole) {
      return rows.each_element(launch, frame, false, [=](int64_t place, int64_t own) { result[own] = source[place]; });
    }
    parallel_ranges(rows.count, tasks, [&](int64_t first, int64_t last) {
      for (int64_t row = first; row < last; ++row) {
        const auto at = rows.start(row);
        rows.prefetch_after(row, index, source);
        std::copy_n(source + at[1] + frame.checked_index(launch, index[at[0]], rows.limit) * rows.jump, rows.length,
                    result + at[2]);
      }
    });
  };
}

// Gives elements [first, last) of a scatter's result the values that it adds to.
template <class T>
void start_sums(const Launch& launch, const Frame& frame, int64_t first, int64_t last) {
  T* result = frame.data<T>(launch.outputs[0]);
  if (launch.inputs.size() > 2)
    std::copy_n(frame.data<T>(launch.inputs[2]) + first, last - first, result + first);
  else
    std::fill(result + first, result + last, T{0});
}

// For whole rows, each task owns a range of the result and adds what falls in it, in the index's order.
Kernel scatter_rows(const Launch& launch, const Rows& rows, bool assigns) {
  const int64_t size = launch.outputs[0].shape().numel();
  const int64_t tasks = tasks_for((assigns ? 0 : size / 2) + rows.count * rows.length, 1);
  return [&launch, rows, size, tasks, assigns, &loops = product_loops()](const Frame& frame) {
    const auto* source = frame.data<float>(launch.inputs[0]);
    const auto* index = frame.data<int64_t>(launch.inputs[1]);
    auto* result = frame.data<float>(launch.outputs[0]);
    parallel_ranges(size, tasks, [&](int64_t first, int64_t last) {
      if (!assigns) start_sums<float>(launch, frame, first, last);
      for (int64_t row = 0; row < rows.count; ++row) {
        const auto at = rows.start(row);
        const int64_t place = at[1] + frame.checked_index(launch, index[at[0]], rows.limit) * rows.jump;
        const int64_t begin = std::max(place, first);
        const int64_t end = std::min(place + rows.length, last);
        if (begin < end) loops.add(source + at[2] + (begin - place), end - begin, result + begin);
      }
    });
  };
}

template <class T>
Kernel scatter_elements(const Launch& launch, const Rows& rows, bool assigns) {
  const int64_t cleared = assigns ? 0 : launch.outputs[0].shape().numel();
  return [&launch, rows, cleared](const Frame& frame) {
    const auto* source = frame.data<T>(launch.inputs[0]);
    auto* result = frame.data<T>(launch.outputs[0]);
    parallel_ranges(cleared, std::max(tasks_for(cleared / 4), rows.tasks_to_walk(true)),
                    [&](int64_t first, int64_t last) { start_sums<T>(launch, frame, first, last); });
    rows.each_element(launch, frame, true, [=](int64_t place, int64_t own) { result[place] += source[own]; });
  };
}

template <class T, class Total, class Fold>
Kernel running(const Launch& launch, int dim, Total start, Fold fold) {
  constexpr int64_t kWidth = 256;
  const Shape& shape = launch.outputs[0].shape();
  const int64_t length = shape[dim];
  const int64_t inner = shape.slice(dim + 1, shape.size()).numel();
  const int64_t strips = ceil_div(inner, kWidth);
  return [=, &launch, units = shape.slice(0, dim).numel() * strips, &loops = instruction_loops(),
          tasks = tasks_for(strips > 1 ? shape.numel() / 4 : shape.numel() * 2)](const Frame& frame) {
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
        if constexpr (std::is_same_v<Total, double>) {
          loops.add_down(x, length, width, inner, totals.data(), y);
          continue;
        }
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
        const auto entry = [&](int64_t i) {
          return Entry{descending ? ~sort_key(x[i]) : sort_key(x[i])} << kHalf | static_cast<Entry>(i);
        };
        const auto place = [&](Entry entry) { return static_cast<int64_t>(entry << kHalf >> kHalf); };
        // To keep a few, a heap holds the best so far, and one comparison with its worst turns most values away.
        const int64_t held = kept * 8 < length ? kept : length;
        for (int64_t i = 0; i < held; ++i) entries[i] = entry(i);
        if (held < length) std::make_heap(entries, entries + held);
        for (int64_t i = held; i < length; ++i) {
          const T worst = x[place(entries[0])];
          i = std::find_if_not(x + i, x + length,
                               [&](T value) { return descending ? value <= worst : value >= worst; }) -
              x;
          if (i == length || entry(i) > entries[0]) continue;
          std::pop_heap(entries, entries + held);
          entries[held - 1] = entry(i);
          std::push_heap(entries, entries + held);
        }
        std::sort(entries, entries + held);
        int64_t* order = frame.data<int64_t>(launch.outputs[0]) + row * kept;
        for (int64_t i = 0; i < kept; ++i) order[i] = place(entries[i]);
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
  if (launch.inputs[1].shape().numel() == 0) return reference_kernel(launch);
  const Rows rows(launch.inputs[1], launch.outputs[0], launch.inputs[0], scatter.dim);
  switch (dtype) {
    case DType::f32: return (rows.whole ? scatter_rows : scatter_elements<float>)(launch, rows, scatter.assigns);
    case DType::f64: return scatter_elements<double>(launch, rows, scatter.assigns);
    case DType::i64: return scatter_elements<std::uint64_t>(launch, rows, scatter.assigns);
    default: return reference_kernel(launch);
  }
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
