// What most test files include: the library, Catch2, comparisons, and a loop over devices and modes.
#pragma once

#include <heddle/heddle.h>

#include "support/catch.h"
#include "support/compare.h"
#include "support/devices.h"

namespace heddle::test {

// Calls check(device) on each device, queued and immediate.
template <class Check>
void everywhere(const Check& check, const std::vector<Device>& devices = all_devices()) {
  for (const Device device : devices) {
    for (const bool immediate : {false, true}) {
      INFO("on " << device << (immediate ? ", immediate" : ", queued"));
      const Immediate mode(immediate);
      manual_seed(1);
      check(device);
    }
  }
}

}  // namespace heddle::test
