// Storage: the elements that a tensor and its views share. Memory comes only when the queue runs.
#pragma once

#include <heddle/tensor/device.h>
#include <heddle/tensor/dtype.h>

#include <atomic>

namespace heddle {

class Backend;
class Queue;

struct Storage {
  Storage(Device device, DType dtype, int64_t size);
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage();

  int64_t bytes() const { return size * size_of(dtype); }
  void allocate();

  Backend* backend;
  Device device;
  DType dtype;
  bool counts = false;   // it has no memory, and element i is i
  bool lost = false;     // the batch that should have written it failed
  int slot = 0;          // its place in the list of the `pending` queue
  int64_t size;          // in elements
  int64_t version = 0;   // raised by each assign, so that backward notices a saved tensor that changed
  void* data = nullptr;  // null until it is written, and for good if a plan needs it only in passing

  std::atomic<Queue*> pending = nullptr;  // the one queue that has launches on it
  std::atomic<Queue*> suspect = nullptr;  // a queue that may have written it after an error in the data
};

}  // namespace heddle
