// The devices that the tests run on. A new backend joins every check by joining the first list.
#pragma once

#include <heddle/tensor/device.h>

#include <vector>

namespace heddle::test {

// Those that are compared with the reference.
inline std::vector<Device> devices_under_test() {
  std::vector devices{Device::cpu()};
  if (Device::best() != Device::cpu()) devices.push_back(Device::best());
  return devices;
}

inline std::vector<Device> all_devices() {
  std::vector devices = devices_under_test();
  devices.push_back(Device::reference());
  return devices;
}

// Such a device computes in f64 too, and gives the same bits queued and immediate.
inline bool is_host(Device device) { return device.type != Device::Type::cuda; }

}  // namespace heddle::test
