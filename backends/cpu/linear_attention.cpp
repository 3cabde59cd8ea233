// Linear attention in chunks. Within a chunk it is masked attention, and everything before the chunk is one state.
// Vectors run along the chunk's queries, so that a width of 65, which a column of ones gives, wastes no lanes.
//   Pᵀ = triu(K Qᵀ)     Yᵀ = Sᵀ Qᵀ + Vᵀ Pᵀ     S += Kᵀ V
#include <heddle/backends/cpu/heads.h>
#include <heddle/backends/cpu/kernels.h>
#include <heddle/backends/cpu/pool.h>
#include <heddle/backends/cpu/simd/product.h>

#include <cmath>
#include <cstring>

namespace heddle::cpu {
namespace {

using Scaled = kind::LinearAttention::Scaled;

// The work within a chunk grows with its length, and below this the products are too narrow to run at full speed.
constexpr int64_t kChunk = 32;

// One head, from its first token to its last.
class Walk {
 public:
  Walk(const kind::LinearAttention& attention, const Launch& launch, const Frame& frame, int64_t unit)
      : scaled_(attention.scaled),
        length_(launch.inputs[0].shape()[2]),
        depth_(launch.inputs[0].shape()[3]),
        width_(launch.inputs[2].shape()[3]),
        scales_(scaled_ == Scaled::nothing ? 0 : launch.inputs[3].shape()[3]) {
    const auto own = [&](const Operand& x) {
      const Head head = head_of(frame, x, unit / x.shape()[1], unit % x.shape()[1]);
      return attention.reverse ? Head{head.from(length_ - 1).data, -head.stride} : head;
    };
    q_ = own(launch.inputs[0]);
    k_ = own(launch.inputs[1]);
    v_ = own(launch.inputs[2]);
    scale_ = own(launch.inputs.back());
    y_ = own(launch.outputs[0]);

    // The state's rows run along whichever of its sides fills vectors better.
    const int64_t lanes = products_.lanes;
    along_values_ = depth_ * round_up(width_, lanes) <= width_ * round_up(depth_, lanes);
    pitch_ = round_up(along_values_ ? width_ : depth_, lanes);
    const int64_t floats = (depth_ + kChunk + width_) * kChunk + (along_values_ ? depth_ : width_) * pitch_;
    queries_ = scratch(Scratch::left, floats);
    std::fill_n(queries_, floats, 0.0F);
    weights_ = queries_ + depth_ * kChunk;
    mixed_ = weights_ + kChunk * kChunk;
    state_ = mixed_ + width_ * kChunk;
  }

  void run() {
    for (int64_t first = 0, count = 0; first < length_; first += count) {
      if (first > 0 && !same_scale(first - 1, first)) shrink_state(first);
      for (count = 1; count < std::min(kChunk, length_ - first) && same_scale(first, first + count);) ++count;
      chunk(first, count);
    }
  }

 private:
  bool same_scale(int64_t a, int64_t b) const {
    return scales_ == 0 || std::memcmp(scale_.from(a).data, scale_.from(b).data, scales_ * sizeof(float)) == 0;
  }

  // Element (f, c) of the state is at f * key_step() + c * value_step().
  int64_t key_step() const { return along_values_ ? pitch_ : 1; }
  int64_t value_step() const { return along_values_ ? 1 : pitch_; }

  void shrink_state(int64_t token) {
    const bool keys = scaled_ == Scaled::keys;
    for (int64_t line = 0; line < (keys ? depth_ : width_); ++line) {
      const float rise = scale_.from(token).data[line % scales_] - scale_.from(token - 1).data[line % scales_];
      const float factor = std::exp(-std::abs(rise));
      for (int64_t i = 0; rise != 0 && i < (keys ? width_ : depth_); ++i)
        state_[(keys ? line : i) * key_step() + (keys ? i : line) * value_step()] *= factor;
    }
  }

  void chunk(int64_t first, int64_t count) {
    const Head k = k_.from(first);
    const Head v = v_.from(first);
    const int64_t columns = round_up(count, products_.lanes);
    products_.copy({q_.from(first).data, 1, q_.stride}, depth_, count, queries_, kChunk);
    products_.multiply({count, columns, depth_, k.data, k.stride, 1, queries_, kChunk, weights_, kChunk});
    for (int64_t key = 1; key < count; ++key) std::fill_n(weights_ + key * kChunk, key, 0.0F);
    products_.multiply({width_, columns, depth_, state_, value_step(), key_step(), queries_, kChunk, mixed_, kChunk});
    products_.multiply({width_, columns, count, v.data, 1, v.stride, weights_, kChunk, mixed_, kChunk, nullptr, true});
    products_.copy({mixed_, 1, kChunk}, count, width_, y_.from(first).data, y_.stride);

    const Head& down = along_values_ ? k : v;
    const Head& along = along_values_ ? v : k;
    products_.multiply({along_values_ ? depth_ : width_, along_values_ ? width_ : depth_, count, down.data, 1,
                        down.stride, along.data, along.stride, state_, pitch_, nullptr, true});
  }

  const ProductLoops& products_ = product_loops();
  Scaled scaled_;
  int64_t length_, depth_, width_, scales_;
  Head q_{}, k_{}, v_{}, scale_{}, y_{};
  bool along_values_;
  int64_t pitch_;
  float *queries_, *weights_, *mixed_, *state_;
};

}  // namespace

Kernel prepare(const kind::LinearAttention& attention, const Launch& launch) {
  const Shape& q = launch.inputs[0].shape();
  const int64_t tasks = tasks_for(q.numel() * (launch.inputs[2].shape()[3] + kChunk) / 8);
  return [attention, &launch, units = q[0] * q[1], tasks](const Frame& frame) {
    parallel_ranges(units, tasks, [&](int64_t first, int64_t last) {
      for (int64_t unit = first; unit < last; ++unit) Walk(attention, launch, frame, unit).run();
    });
  };
}

}  // namespace heddle::cpu
