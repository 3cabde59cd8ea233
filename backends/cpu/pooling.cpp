// Pooling, shared out by rows, and its gradient, shared out by images because windows may overlap.
#include <heddle/backends/cpu/kernels.h>
#include <heddle/backends/cpu/pool.h>
#include <heddle/backends/cpu/simd/images.h>

#include <utility>

namespace heddle::cpu {

Kernel prepare(const kind::Pool& pool, const Launch& launch) {
  const bool forward = pool.pass == kind::Pass::forward;
  const Images in((forward ? launch.inputs : launch.outputs)[0].shape());
  const Images out((forward ? launch.outputs : launch.inputs)[0].shape());
  const int64_t taps = pool.window.size[0] * pool.window.size[1];
  const int64_t work = out.pixels() * round_up(out.channels, 16) * taps / 6;
  // A small input is best read on the cores that wrote it. But the division that follows a small sum is on one core.
  const int64_t tasks = tasks_for(in.count * (pool.max ? std::max(in.size(), work) : work));
  const ImageLoops& loops = image_loops();
  if (forward) {
    return [=, &launch, &loops](const Frame& frame) {
      parallel_ranges(out.count * out.height, tasks, [&](int64_t first, int64_t last) {
        for (int64_t i = first; i < last; ++i) {
          const int64_t image = i / out.height;
          std::int32_t* winners = pool.max ? frame.data<std::int32_t>(launch.outputs[1]) + image * out.size() : nullptr;
          loops.pool(pool.window, in, out, i % out.height, frame.data<float>(launch.inputs[0]) + image * in.size(),
                     frame.data<float>(launch.outputs[0]) + image * out.size(), winners);
        }
      });
    };
  }
  return [=, &launch, &loops](const Frame& frame) {
    const auto& [size, stride, padding, dilation] = pool.window;
    const int64_t reach = (size[0] - 1) * dilation[0] + 1 - padding[0];
    parallel_ranges(out.count, tasks, [&, step = stride[0]](int64_t first, int64_t last) {
      for (int64_t image = first; image < last; ++image) {
        const std::int32_t* winners =
            pool.max ? frame.data<std::int32_t>(launch.inputs[1]) + image * out.size() : nullptr;
        float* dx = frame.data<float>(launch.outputs[0]) + image * in.size();
        // Rows are cleared just before they are added to, while they are in the first cache.
        for (int64_t row = 0, cleared = 0; row < out.height; ++row) {
          const int64_t needed =
              (row + 1 < out.height ? std::min(in.height, row * step + reach) : in.height) * in.width * in.channels;
          std::fill(dx + std::exchange(cleared, needed), dx + needed, 0.0F);
          loops.unpool(pool.window, in, out, row, frame.data<float>(launch.inputs[0]) + image * out.size(), winners,
                       dx);
        }
      }
    });
  };
}

}  // namespace heddle::cpu
