// The devices that the tests run on. HEDDLE_TEST_DEVICE chooses: cpu (the default), cuda, or simulated.
#pragma once

#include <heddle/tensor/device.h>

#include <cstdlib>
#include <string_view>
#include <vector>

namespace heddle::test {

inline std::string_view device_name() {
  const char* name = std::getenv("HEDDLE_TEST_DEVICE");
  return name != nullptr ? name : "cpu";
}
inline bool is_simulated() { return device_name() == "simulated"; }

// Those that are compared with the reference.
inline std::vector<Device> devices_under_test() { return {Device::parse(is_simulated() ? "cuda" : device_name())}; }

inline Device device_under_test() { return devices_under_test()[0]; }

// Such a device gives the same bits queued and immediate.
inline bool is_host(Device device) { return device.type != Device::Type::cuda; }

// The reference itself is checked in the CPU's run.
inline std::vector<Device> all_devices() {
  std::vector devices = devices_under_test();
  if (is_host(devices[0])) devices.push_back(Device::reference());
  return devices;
}

}  // namespace heddle::test
