// Taking and returning a storage's memory.
#include <heddle/tensor/backend.h>
#include <heddle/tensor/check.h>
#include <heddle/tensor/storage.h>

namespace heddle {

Storage::Storage(Device device, DType dtype, int64_t size)
    : backend(&backend_for(device)), device(device), dtype(dtype), size(size) {
  // Refused here, although nothing is allocated yet, so that the error comes from the line that asked.
  if (bytes() > backend->capacity()) {
    fail<OutOfMemory>("out of memory: a tensor of {} bytes exceeds the {} of {}", bytes(), backend->capacity(), device);
  }
}

Storage::~Storage() {
  if (data != nullptr) backend->release(data, bytes());
}

void Storage::allocate() { data = backend->allocate(bytes()); }

}  // namespace heddle
