// The commonest depthwise convolution: 3×3, with a stride and a padding of 1. With nine multiplies for each element,
// copying bands as the direct method does would take as long as the arithmetic, so this reads the image in place.
#include <heddle/backends/cpu/convolution.h>

namespace heddle::cpu {

bool is_plain_depthwise(const Convolver& conv) {
  return conv.pass != kind::Pass::weight_gradient && conv.depth == 1 && conv.width == 1 &&
         conv.window == kind::Window{{3, 3}, {1, 1}, {1, 1}, {1, 1}};
}

Kernel depthwise_convolution(const Convolver& conv) {
  const Images& in = conv.in;
  const int64_t tasks = tasks_for(in.count * in.pixels() * conv.pitch / 2);
  return [conv, in, tasks, &loops = image_loops()](const Frame& frame) {
    // The input's gradient is the same convolution with the taps in reverse.
    const bool forward = conv.pass == kind::Pass::forward;
    const float* taps = conv.packed_filters(frame) + (forward ? 0 : 8 * conv.pitch);
    parallel_ranges(in.count * in.height, tasks, [&](int64_t first, int64_t last) {
      for (int64_t row = first; row < last; ++row) {
        const int64_t at = row * in.width * in.channels;
        loops.depthwise(in, row % in.height, frame.data<float>(conv.launch.inputs[0]) + at, taps,
                        forward ? conv.pitch : -conv.pitch, conv.bias(frame),
                        frame.data<float>(conv.launch.outputs[0]) + at);
      }
    });
  };
}

}  // namespace heddle::cpu
