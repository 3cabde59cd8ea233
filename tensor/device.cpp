// The names of devices.
#include <heddle/tensor/backend.h>
#include <heddle/tensor/check.h>
#include <heddle/tensor/device.h>

#include <cctype>
#include <charconv>
#include <ostream>

namespace heddle {

Device Device::parse(std::string_view name) {
  std::string lower(name);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (lower == "best") return best();
  if (lower == "cpu") return cpu();
  if (lower == "reference") return reference();

  Device device = cuda();
  const char* end = lower.data() + lower.size();
  if (lower.starts_with("cuda:")) std::from_chars(lower.data() + 5, end, device.index);
  require(lower == "cuda" || lower == to_string(device), "device: '{}' is not cpu, cuda, cuda:N, reference or best",
          name);
  backend_for(device);
  return device;
}

std::string to_string(Device device) {
  if (device.type == Device::Type::cuda) return message("cuda:{}", int{device.index});
  return device.type == Device::Type::cpu ? "cpu" : "reference";
}

std::ostream& operator<<(std::ostream& out, Device device) { return out << to_string(device); }

}  // namespace heddle
