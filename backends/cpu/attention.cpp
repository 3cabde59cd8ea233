// Tiled attention (Dao et al., 2022). A strip of 64 queries is transposed once, and then meets each tile of keys that
// it may see. Everything about the strip is kept transposed, so K and V are always the product's left operand, which
// the micro-kernel reads where it lies, and only the strip is ever copied.
//   Sᵀ = K Qᵀ     Oᵀ += Vᵀ Pᵀ     dPᵀ = V dOᵀ     dV += Pᵀ dO     dK += dSᵀ Q     dQᵀ += Kᵀ dSᵀ
#include <heddle/backends/cpu/heads.h>
#include <heddle/backends/cpu/kernels.h>
#include <heddle/backends/cpu/partial_sums.h>
#include <heddle/backends/cpu/score_rule.h>

#include <cmath>
#include <utility>

namespace heddle::cpu {
namespace {

constexpr int64_t kTileFloats = kPitch * kPitch;

// What does not change from run to run.
struct Shapes {
  Shapes(const kind::Attention& attention, const Launch& launch)
      : kind(attention),
        launch(launch),
        batch(size(0, 0)),
        heads(size(0, 1)),
        queries(size(0, 2)),
        depth(size(0, 3)),
        kv_heads(size(1, 1)),
        room(size(1, 2)),
        width(size(2, 3)),
        strips(ceil_div(queries, kPitch)),
        cost(batch * heads * round_up(queries, kBlock) * room * (depth + width + 32) / 8) {
    if (kind.score == nullptr) return;
    score = std::make_shared<ScoreRule>(kind, launch, *kind.score);
    if (kind.pass == kind::Pass::forward) return;
    score_gradient = std::make_shared<ScoreRule>(kind, launch, *kind.score_gradient);
    for (const Operand& table : std::span(launch.outputs).subspan(3))
      table_starts.push_back(table_starts.back() + table.shape().numel());
  }
  int64_t size(int input, int dim) const { return launch.inputs[input].shape()[dim]; }

  kind::Attention kind;
  const Launch& launch;
  int64_t batch, heads, queries, depth, kv_heads, room, width, strips, cost;
  std::shared_ptr<ScoreRule> score, score_gradient;
  std::vector<int64_t> table_starts{0};  // of their gradients, end to end
  const ProductLoops& products = product_loops();
  const AttentionLoops& loops = attention_loops();
};

void clear(Head rows, int64_t count, int64_t width) {
  for (int64_t i = 0; i < count; ++i) std::fill_n(rows.from(i).data, width, 0.0F);
}

// Up to 64 queries of one head.
class Strip {
 public:
  Strip(const Shapes& shapes, const Frame& frame, int64_t batch, int64_t head, int64_t number)
      : s_(shapes),
        frame_(frame),
        in_(shapes.launch.inputs),
        out_(shapes.launch.outputs),
        batch_(batch),
        head_(head),
        kv_head_(head / (s_.heads / s_.kv_heads)),
        number_(number),
        first_(number * kPitch),
        rows_(std::min(kPitch, s_.queries - first_)),
        count_(rows_),
        end_(frame.scalar(s_.launch, 1).integer()),
        position_(first_ + end_ - s_.queries),
        scale_(static_cast<float>(frame.scalar(s_.launch, 0).real())),
        k_(head_of(frame, in_[1], batch, kv_head_)),
        v_(head_of(frame, in_[2], batch, kv_head_)),
        flat_((batch * s_.heads + head) * s_.queries + first_) {
    if (s_.kind.bounds) {
      const int64_t* bounds = frame.data<int64_t>(in_[s_.kind.bounds_at()]) + 3 * batch;
      begin_ = bounds[0];
      end_ = bounds[1];
      count_ = std::clamp<int64_t>(bounds[2] - first_, 0, rows_);
    }
    if (s_.kind.causal) end_ = std::min(end_, position_ + count_);
    columns_ = round_up(count_, s_.products.lanes);
    next_ = scratch(Scratch::left, 4 * kTileFloats + 3 * (s_.depth + s_.width) * kPitch);
    scores_ = take(kPitch);
    raw_ = s_.score != nullptr ? take(kPitch) : scores_;
    factors_ = s_.kind.dropout ? take(kPitch) : nullptr;
    if (s_.score != nullptr) std::fill_n(raw_, kTileFloats, 0.0F);
    queries_ = transposed(own(in_[0]), s_.depth);
    std::array<float, kPitch> scales{};
    scales.fill(scale_);
    s_.loops.scale_columns(queries_, {s_.depth, columns_}, scales.data());
  }

  void forward() {
    alignas(64) std::array<float, kPitch> max{};
    alignas(64) std::array<float, kPitch> sum{};
    alignas(64) std::array<float, kPitch> shrink{};
    max.fill(-INFINITY);
    float* mixed = take(s_.width);
    bool any = false;
    for_each_tile([&](int64_t key, int64_t keys) {
      s_.loops.soften(scores_, {keys, columns_}, factors_, max.data(), sum.data(), shrink.data());
      if (any) s_.loops.scale_columns(mixed, {s_.width, columns_}, shrink.data());
      add_transposed(v_.from(key), keys, s_.width, scores_, mixed, std::exchange(any, true));
    });
    float* logsumexp = frame_.data<float>(out_[1]) + flat_;
    for (int64_t i = 0; i < rows_; ++i) {
      const bool sees = i < count_ && sum[i] != 0;
      logsumexp[i] = sees ? max[i] + std::log(sum[i]) : -INFINITY;
      shrink[i] = sees ? 1 / sum[i] : 0;
    }
    write_back(mixed, s_.width, shrink.data(), any);
  }

  // Adds to dk and dv, which other strips share, and to the tables' gradients.
  void backward(float* tables) {
    alignas(64) std::array<float, kPitch> logsumexp{};
    alignas(64) std::array<float, kPitch> delta{};
    std::copy_n(frame_.data<float>(in_[4]) + flat_, count_, logsumexp.begin());
    for (int64_t i = 0; i < count_; ++i) delta[i] = *head_of(frame_, in_[5], batch_, head_).from(first_ + i).data;
    const float* upstream = transposed(own(in_[3]), s_.width);
    const Head q = dense(own(in_[0]), s_.depth);
    const Head dout = dense(own(in_[3]), s_.width);
    float* gradient = take(kPitch);
    float* dq = take(s_.depth);
    if (s_.score != nullptr) std::fill_n(gradient, kTileFloats, 0.0F);
    bool any = false;
    for_each_tile([&](int64_t key, int64_t keys) {
      multiply(v_.from(key), keys, s_.width, upstream, gradient);
      s_.loops.differentiate(scores_, gradient, {keys, columns_}, factors_, logsumexp.data(), delta.data());
      if (s_.score != nullptr) through_the_score({batch_, head_, position_, key, {keys, count_}}, gradient, tables);
      add_to_keys(scores_, keys, dout, s_.width, 1, head_of(frame_, out_[2], batch_, kv_head_).from(key));
      add_to_keys(gradient, keys, q, s_.depth, scale_, head_of(frame_, out_[1], batch_, kv_head_).from(key));
      add_transposed(k_.from(key), keys, s_.depth, gradient, dq, std::exchange(any, true));
    });
    delta.fill(scale_);
    write_back(dq, s_.depth, delta.data(), any);
  }

 private:
  Head own(const Operand& operand) const { return head_of(frame_, operand, batch_, head_).from(first_); }
  float* take(int64_t rows) { return std::exchange(next_, next_ + rows * kPitch); }

  float* transposed(Head rows, int64_t width) {
    float* tile = take(width);
    if (count_ < columns_) std::fill_n(tile, width * kPitch, 0.0F);
    s_.products.copy({rows.data, 1, rows.stride}, width, count_, tile, kPitch);
    return tile;
  }

  // Rows that are far apart would fight over a few cache sets.
  Head dense(Head rows, int64_t width) {
    const Head copy{take(width), width};
    s_.products.copy({rows.data, rows.stride, 1}, count_, width, copy.data, width);
    return copy;
  }

  void write_back(float* tile, int64_t width, const float* by, bool any) const {
    const Head out = own(out_[0]);
    const int64_t made = any ? count_ : 0;
    if (any) s_.loops.scale_columns(tile, {width, columns_}, by);
    s_.products.copy({tile, 1, kPitch}, made, width, out.data, out.stride);
    clear(out.from(made), rows_ - made, width);
  }

  // tile (keys, queries) = rows (keys, width) times strip (width, queries).
  void multiply(Head rows, int64_t keys, int64_t width, const float* strip, float* tile) const {
    s_.products.multiply({keys, columns_, width, rows.data, rows.stride, 1, strip, kPitch, tile, kPitch});
  }
  // strip (width, queries) += the transpose of rows (keys, width), times tile (keys, queries).
  void add_transposed(Head rows, int64_t keys, int64_t width, const float* tile, float* strip, bool accumulate) const {
    s_.products.multiply(
        {width, columns_, keys, rows.data, 1, rows.stride, tile, kPitch, strip, kPitch, nullptr, accumulate});
  }
  // total (keys, width) += scale times tile (keys, queries) times rows (queries, width).
  void add_to_keys(const float* tile, int64_t keys, Head rows, int64_t width, float scale, Head total) const {
    s_.products.multiply(
        {keys, width, count_, tile, kPitch, 1, rows.data, rows.stride, total.data, total.stride, nullptr, true, scale});
  }

  // Calls body(first key, keys) with the scores and the dropout factors of each tile that is not empty.
  template <class Body>
  void for_each_tile(const Body& body) {
    const auto visit = [&](int64_t tile, const std::uint64_t* mask) {
      int64_t key = std::max(tile * kPitch, begin_);
      int64_t keys = std::min((tile + 1) * kPitch, end_) - key;
      // Keys at either end that no query sees cost nothing, so a few global tokens do not cost a whole tile.
      for (; mask != nullptr && keys > 0 && mask[key % kPitch] == 0; --keys) ++key;
      while (mask != nullptr && keys > 0 && mask[(key + keys - 1) % kPitch] == 0) --keys;
      if (keys <= 0 || count_ == 0) return;
      make_scores(key, keys, mask != nullptr ? mask + key % kPitch : nullptr);
      body(key, keys);
    };
    if (s_.kind.listed_heads == 0) {
      for (int64_t tile = begin_ / kPitch; tile * kPitch < end_; ++tile) visit(tile, nullptr);
      return;
    }
    const auto* list = frame_.data<std::int32_t>(in_[s_.kind.tiles_at()]);
    const auto* masks = frame_.data<std::uint64_t>(in_[s_.kind.tiles_at() + 1]);
    const int64_t own = batch_ % s_.kind.listed_samples * s_.kind.listed_heads + head_ % s_.kind.listed_heads;
    const int64_t row = own * s_.strips + number_;
    for (int at = list[row]; at < list[row + 1]; at += 2)
      visit(list[at], list[at + 1] >= 0 ? masks + list[at + 1] * kPitch : nullptr);
  }

  void make_scores(int64_t key, int64_t keys, const std::uint64_t* mask) {
    const TileSize size{keys, columns_};
    multiply(k_.from(key), keys, s_.depth, queries_, raw_);
    if (s_.score != nullptr)
      s_.score->run(frame_, {batch_, head_, position_, key, {keys, count_}}, raw_, nullptr, scores_);
    const bool on_the_diagonal = s_.kind.causal && key + keys - 1 > position_;
    std::array<std::uint64_t, kPitch> words;
    if (mask != nullptr || on_the_diagonal) {
      for (int64_t j = 0; j < keys; ++j) {
        const int64_t too_early = on_the_diagonal ? std::max<int64_t>(key + j - position_, 0) : 0;
        words[j] = (mask != nullptr ? mask[j] : UINT64_MAX) & UINT64_MAX << too_early;
      }
      s_.loops.hide(scores_, size, words.data());
    }
    if (factors_ == nullptr) return;
    for (int64_t i = 0; i < kPitch; ++i) words[i] = (flat_ + i) * s_.room + key;
    s_.loops.dropout_factors(factors_, size, frame_.scalar(s_.launch, 3).integer(), words.data(),
                             static_cast<float>(frame_.scalar(s_.launch, 2).real()));
  }

  void through_the_score(const TilePlace& place, float* gradient, float* tables) const {
    const std::vector<void*> results = s_.score_gradient->run(frame_, place, raw_, gradient, gradient);
    for (size_t lookup = 0; 2 * lookup + 2 < results.size(); ++lookup) {
      const auto* index = static_cast<const int64_t*>(results[2 * lookup + 1]);
      const auto* value = static_cast<const float*>(results[2 * lookup + 2]);
      const int64_t* start = &s_.table_starts[s_.kind.gradient_tables.at(lookup)];
      const int64_t limit = start[1] - start[0];
      for (int64_t row = 0; row < place.size.rows * kPitch; row += kPitch) {
        const int64_t added = instruction_loops().add_at(tables + start[0], limit, index + row, count_, value + row);
        if (added < count_) frame_.checked_index(s_.launch, index[row + added], limit);
      }
    }
  }

  const Shapes& s_;
  const Frame& frame_;
  const std::vector<Operand>& in_;
  const std::vector<Operand>& out_;
  int64_t batch_, head_, kv_head_, number_, first_;
  int64_t rows_, count_;     // of the strip, and of those that are not padding
  int64_t columns_ = 0;      // that count, to the end of a vector
  int64_t begin_ = 0, end_;  // of the keys that it may see
  int64_t position_;         // of its first query
  float scale_;
  Head k_, v_;
  int64_t flat_;  // its first query's number among all of the batch's
  float* next_;   // scratch
  float *scores_, *raw_, *factors_, *queries_;
};

// A head of the keys belongs to one thread, so its gradients are summed in a fixed order.
void backward(const Shapes& s, const Frame& frame) {
  const auto run = [&](int64_t first, int64_t last, float* tables) {
    for (int64_t unit = first; unit < last; ++unit) {
      const int64_t batch = unit / s.kv_heads;
      const int64_t kv_head = unit % s.kv_heads;
      const int64_t group = s.heads / s.kv_heads;
      clear(head_of(frame, s.launch.outputs[1], batch, kv_head), s.room, s.depth);
      clear(head_of(frame, s.launch.outputs[2], batch, kv_head), s.room, s.width);
      for (int64_t n = 0; n < group * s.strips; ++n)
        Strip(s, frame, batch, kv_head * group + n / s.strips, n % s.strips).backward(tables);
    }
  };
  const int64_t units = s.batch * s.kv_heads;
  if (s.table_starts.size() == 1)
    return parallel_ranges(units, tasks_for(s.cost, 16),
                           [&](int64_t first, int64_t last) { run(first, last, nullptr); });
  const float* sums = sum_in_parallel(units, s.cost, s.table_starts.back(), run);
  for (size_t k = 0; k + 1 < s.table_starts.size(); ++k) {
    std::copy(sums + s.table_starts[k], sums + s.table_starts[k + 1], frame.data<float>(s.launch.outputs[3 + k]));
  }
}

}  // namespace

Kernel prepare(const kind::Attention& attention, const Launch& launch) {
  const Shapes s(attention, launch);
  if (attention.pass != kind::Pass::forward) return [s](const Frame& frame) { backward(s, frame); };
  return [s](const Frame& frame) {
    parallel_ranges(s.batch * s.heads * s.strips, tasks_for(s.cost, 32), [&](int64_t first, int64_t last) {
      for (int64_t n = first; n < last; ++n)
        Strip(s, frame, n / s.strips / s.heads, n / s.strips % s.heads, n % s.strips).forward();
    });
  };
}

}  // namespace heddle::cpu
