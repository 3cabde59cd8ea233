// The one place that knows every backend.
#include <heddle/backends/cpu/cpu.h>
#include <heddle/backends/reference/reference.h>
#include <heddle/tensor/check.h>

namespace heddle {

Backend& backend_for(Device device) {
  // They are never destroyed, because a static tensor may give its memory back after main has returned.
  static Backend* const cpu = cpu::make_backend().release();
  static Backend* const reference = reference::make_backend().release();
  if (device.type == Device::Type::cpu) return *cpu;
  if (device.type == Device::Type::reference) return *reference;
  fail("device: {} cannot run, because this build of Heddle has no CUDA backend", device);
}

Device Device::best() { return cpu(); }

}  // namespace heddle
