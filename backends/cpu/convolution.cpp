// Chooses the algorithm, and moves filters between PyTorch's order and the kernels'.
#include <heddle/backends/cpu/convolution.h>
#include <heddle/backends/cpu/simd/instructions.h>

namespace heddle::cpu {

using kind::Pass;

Convolver::Convolver(const kind::Convolution& conv, const Launch& launch)
    : launch(launch),
      pass(conv.pass),
      window(conv.window),
      groups(conv.groups),
      in(launch.inputs[pass == Pass::weight_gradient ? 1 : 0].shape()),
      out((pass == Pass::weight_gradient ? launch.inputs : launch.outputs)[0].shape()),
      taps(window.size[0] * window.size[1]),
      depth(in.channels / groups),
      width(out.channels / groups),
      pitch(round_up(out.channels, kBlock)) {}

float* Convolver::packed_filters(const Frame& frame) const {
  const auto* weight = frame.data<float>(launch.inputs[1]);
  float* packed = scratch(Scratch::weights, taps * depth * pitch);
  parallel_ranges(depth, tasks_for(taps * depth * pitch), [&](int64_t first, int64_t last) {
    for (int64_t channel = first; channel < last; ++channel) {
      float* to = packed + channel * pitch;
      for (int64_t tap = 0; tap < taps; ++tap)
        std::fill(to + tap * depth * pitch + out.channels, to + (tap * depth + 1) * pitch, 0.0F);
      if (pass == Pass::forward) {
        loops.copy({weight + channel * taps, 1, depth * taps}, taps, out.channels, to, depth * pitch);
        continue;
      }
      for (int64_t group = 0; group < groups; ++group) {
        loops.copy({weight + (group * depth + channel) * width * taps, 1, taps}, taps, width, to + group * width,
                   depth * pitch);
      }
    }
  });
  return packed;
}

void Convolver::store_gradients(const float* filters, const float* bias, const Frame& frame) const {
  auto* weight = frame.data<float>(launch.outputs[0]);
  // Shared out by output channels, whose filters lie together, so that no two threads write one cache line.
  parallel_ranges(pitch / kBlock, tasks_for(taps * depth * pitch), [&](int64_t first, int64_t last) {
    for (int64_t start = first * kBlock; start < last * kBlock; start += kBlock) {
      for (int64_t channel = 0; channel < depth; ++channel) {
        loops.copy({filters + channel * pitch + start, 1, depth * pitch},
                   std::min<int64_t>(kBlock, out.channels - start), taps, weight + (start * depth + channel) * taps,
                   depth * taps);
      }
    }
  });
  std::copy_n(bias, out.channels, frame.data<float>(launch.outputs[1]));
}

void Convolver::sum_pixels(const float* dy, int64_t pixels, float* totals) const {
  constexpr float kOne = 1;
  loops.multiply({.rows = 1,
                  .columns = out.channels,
                  .depth = pixels,
                  .a = &kOne,
                  .b = dy,
                  .b_depth = out.channels,
                  .c = totals,
                  .accumulate = true});
}

const float* Convolver::bias(const Frame& frame) const {
  return launch.inputs.size() > 2 ? frame.data<float>(launch.inputs[2]) : nullptr;
}

Kernel prepare(const kind::Convolution& conv, const Launch& launch) {
  const Convolver convolver(conv, launch);
  if (is_plain_depthwise(convolver)) return depthwise_convolution(convolver);
  return suits_winograd(convolver) ? winograd_convolution(convolver) : direct_convolution(convolver);
}

}  // namespace heddle::cpu
