// Reductions over (outer, length, inner). The length is cut into chunks of a fixed size, each folded in its own dtype,
// and the chunks are joined in double. So long sums stay accurate, and their bits depend on neither fusion nor threads.
#include <heddle/backends/cpu/interpreter.h>
#include <heddle/backends/cpu/kernels.h>
#include <heddle/backends/cpu/pool.h>

#include <cmath>
#include <limits>

namespace heddle::cpu {
namespace {

using Fold = kind::Reduce::Fold;

constexpr int64_t kChunkOfRun = 8 * kTile;  // elements, when the folded dimension is the innermost
constexpr int64_t kChunkOfRows = 128;
constexpr int64_t kWidestStrip = 4;  // tiles, whose totals stay in the first cache

template <class T>
class Reduction {
 public:
  Reduction(const kind::Reduce& reduce, const Launch& launch)
      : reduce_(reduce),
        launch_(launch),
        interpreter_(launch, reduce.outer * reduce.length * reduce.inner),
        places_(reduce.fold == Fold::argmax || reduce.fold == Fold::argmin),
        fold_(places_ ? (reduce.fold == Fold::argmax ? Fold::max : Fold::min) : reduce.fold),
        chunk_(reduce.inner == 1 ? kChunkOfRun : kChunkOfRows),
        chunks_(ceil_div(reduce.length, chunk_)),
        in_place_(interpreter_.only_reads()),
        // Small slabs share a tile.
        slabs_(chunks_ == 1 && reduce.inner <= kTile && (reduce.inner > 1 || reduce.length <= kTile)
                   ? std::max<int64_t>((in_place_ ? kChunkOfRun : kTile) / (reduce.length * reduce.inner), 1)
                   : 1),
        tasks_(tasks_for(reduce.outer * reduce.length * reduce.inner * (interpreter_.cost() + (places_ ? 8 : 1)) / 4)),
        // Memory is read fastest in long runs, so strips of columns are as wide as still gives each task one.
        strip_(kTile * std::clamp<int64_t>(reduce.outer * chunks_ * (reduce.inner / kTile) / tasks_, 1, kWidestStrip)),
        strips_(ceil_div(reduce.inner, strip_)) {}

  void operator()(const Frame& frame) const {
    const Operand& output = launch_.outputs[0];
    const int64_t results = reduce_.outer * reduce_.inner;
    const bool direct = chunks_ == 1 && !places_ && output.dtype == dtype_of<T>();
    auto* places = scratch<int64_t>(Scratch::points, places_ ? chunks_ * results : 0);
    T* totals = direct ? frame.data<T>(output) : scratch<T>(Scratch::partials, chunks_ * results);

    parallel_ranges(ceil_div(reduce_.outer, slabs_) * chunks_ * strips_, tasks_, [&](int64_t first, int64_t last) {
      Interpreter::Run run(interpreter_, frame, strips_ > 1 ? reduce_.inner : 1);
      for (int64_t unit = first; unit < last; ++unit) {
        const int64_t column = unit % strips_ * strip_;
        const int64_t chunk = unit / strips_ % chunks_;
        const int64_t outer = unit / strips_ / chunks_ * slabs_;
        const int64_t at = chunk * results + outer * reduce_.inner + column;
        fold_unit(run, outer, chunk, column, totals + at, places_ ? places + at : nullptr);
      }
    });
    if (!direct) join_chunks(totals, places, frame.data(output), output.dtype);
  }

 private:
  using Wide = std::conditional_t<std::is_integral_v<T>, int64_t, double>;

  T identity() const {
    using Limits = std::numeric_limits<T>;
    if (fold_ == Fold::sum || fold_ == Fold::prod) return fold_ == Fold::prod ? 1 : 0;
    if (fold_ == Fold::max) return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
    return Limits::has_infinity ? Limits::infinity() : Limits::max();
  }

  // Folds one more value in, and returns whether it is the new maximum or minimum.
  template <class Total>
  bool take(Total& total, T value) const {
    using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, Total>;
    if (fold_ == Fold::sum || fold_ == Fold::prod) {
      const auto a = static_cast<Wrapping>(total);
      total = static_cast<Total>(fold_ == Fold::sum ? a + value : a * value);
      return false;
    }
    const bool wins = (fold_ == Fold::max ? value > total : value < total) || (std::isnan(value) && !std::isnan(total));
    if (wins) total = value;
    return wins;
  }

  void fold_unit(Interpreter::Run& run, int64_t outer, int64_t chunk, int64_t column, T* totals,
                 int64_t* places) const {
    const auto [how, outers, length, inner] = reduce_;
    const int64_t slabs = std::min(slabs_, outers - outer);
    const int64_t width = std::min(strip_, inner - column);
    const int64_t end = std::min(length, (chunk + 1) * chunk_);
    std::fill_n(totals, slabs * width, identity());
    if (places != nullptr) std::fill_n(places, slabs * width, chunk * chunk_);

    // Short rows go in fours, as fold_columns adds them.
    int64_t step = inner < kLongRow ? kTile / inner / 4 * 4 : std::max<int64_t>(kTile / inner, 1);
    if (in_place_) step = std::max<int64_t>(step, inner < kLongRow ? 16 : 8);
    if (slabs > 1) step = length;
    for (int64_t row = chunk * chunk_; row < end; row += step) {
      const int64_t rows = std::min(step, end - row);
      // A tile holds several slabs, or several rows, or a part of one row.
      for (int64_t done = 0; done < width; done += kTile) {
        const int64_t part = std::min(kTile, width - done);
        const auto* x =
            static_cast<const T*>(run.tile((outer * length + row) * inner + column + done, slabs * rows * part));
        if constexpr (std::is_same_v<T, float>) {
          if (fold_ != Fold::prod && (inner == 1 || places == nullptr)) {
            fold_floats({x, run.factors()}, slabs, row, rows, part, totals + done, places);
            continue;
          }
        }
        for (int64_t slab = 0, at = done; slab < slabs; ++slab, at += width, x += length * inner)
          fold_rows(x, row, rows, part, totals + at, places != nullptr ? places + at : nullptr);
      }
    }
  }

  void fold_floats(Terms x, int64_t slabs, int64_t first_row, int64_t rows, int64_t width, float* totals,
                   int64_t* places) const {
    const auto [how, outer, length, inner] = reduce_;
    if (inner == 1 && rows == length && places == nullptr) return loops_.fold_runs(fold_, x, slabs, length, totals);
    for (int64_t slab = 0; slab < slabs; ++slab) {
      const Terms own = x.from(slab * length * inner);
      if (inner > 1) {
        loops_.fold_columns(fold_, own, rows, width, inner, totals + slab * width);
        continue;
      }
      float value = 0;
      loops_.fold_runs(fold_, own, 1, rows, &value);
      const auto is_it = [&](float other) { return other == value || std::isnan(other); };
      if (take(totals[slab], value) && places != nullptr)
        places[slab] = first_row + (std::find_if(own.values, own.values + rows, is_it) - own.values);
    }
  }

  void fold_rows(const T* x, int64_t first_row, int64_t rows, int64_t width, T* totals, int64_t* places) const {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < width; ++i) {
        if (take(totals[i], x[row * reduce_.inner + i]) && places != nullptr) places[i] = first_row + row;
      }
    }
  }

  // The commonest join, in an order that the compiler vectorises.
  void add_chunks(const T* totals, int64_t first, int64_t last, T* output) const {
    const int64_t results = reduce_.outer * reduce_.inner;
    for (int64_t start = first; start < last; start += kTile) {
      const int64_t count = std::min(kTile, last - start);
      Wide sums[kTile];
      std::copy_n(totals + start, count, sums);
      for (int64_t chunk = 1; chunk < chunks_; ++chunk) {
        for (int64_t i = 0; i < count; ++i) sums[i] += totals[chunk * results + start + i];
      }
      std::copy_n(sums, count, output + start);
    }
  }

  void join_chunks(const T* totals, const int64_t* places, void* output, DType dtype) const {
    const int64_t results = reduce_.outer * reduce_.inner;
    parallel_ranges(results, tasks_for(results * (chunks_ + 4) * 2), [&](int64_t first, int64_t last) {
      if (fold_ == Fold::sum && std::is_floating_point_v<T> && dtype == dtype_of<T>())
        return add_chunks(totals, first, last, static_cast<T*>(output));
      for (int64_t i = first; i < last; ++i) {
        Wide total = totals[i];
        int64_t winner = i;
        for (int64_t at = i + results; at < chunks_ * results; at += results)
          winner = take(total, totals[at]) ? at : winner;
        (places_ ? Scalar(places[winner]) : Scalar(total)).store(output, dtype, i);
      }
    });
  }

  kind::Reduce reduce_;
  const Launch& launch_;
  const InstructionLoops& loops_ = instruction_loops();
  Interpreter interpreter_;
  bool places_;  // an argmax or an argmin
  Fold fold_;
  int64_t chunk_, chunks_;
  bool in_place_;  // the values lie dense in memory, so a tile may be of any size
  int64_t slabs_, tasks_, strip_, strips_;
};

}  // namespace

Kernel prepare(const kind::Reduce& reduce, const Launch& launch) {
  if (reduce.length == 0) return reference_kernel(launch);
  const Program& program = *launch.program;
  const DType dtype = register_dtype(program.code[program.outputs[0]].dtype);
  if (dtype == DType::f32) return Reduction<float>(reduce, launch);
  if (dtype == DType::f64) return Reduction<double>(reduce, launch);
  return Reduction<int64_t>(reduce, launch);
}

}  // namespace heddle::cpu
