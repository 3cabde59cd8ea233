#include <heddle/backends/cpu/cpu.h>
#include <heddle/backends/reference/reference.h>
namespace heddle::cpu {
std::unique_ptr<Backend> make_backend() { return reference::make_backend(); }
}  // namespace heddle::cpu
