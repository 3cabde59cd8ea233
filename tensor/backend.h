// What a device must supply: memory, copies to and from the host, and a way to run a batch of launches.
#pragma once

#include <heddle/tensor/device.h>
#include <heddle/tensor/launch.h>
#include <heddle/tensor/queue.h>

#include <memory>
#include <optional>
#include <string>

namespace heddle {

// One thread's line to a device. It runs batches in order, and owns their plans and their workspace.
class Stream {
 public:
  virtual ~Stream() = default;

  virtual void run(const Batch& batch) = 0;
  // Returns when every batch has ended and `fault` is up to date.
  virtual void wait() {}
  // Without waiting.
  virtual bool may_have_faulted() const { return fault.has_value(); }
  virtual PlanStats stats() const { return {}; }

  // The first error in the data that nobody has read yet. Assigns are skipped while there is one.
  std::optional<std::string> fault;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual int64_t capacity() const = 0;
  virtual void* allocate(int64_t bytes) = 0;
  virtual void release(void* data, int64_t bytes) noexcept = 0;
  virtual void upload(void* data, const void* host, int64_t bytes) = 0;
  virtual void download(void* host, const void* data, int64_t bytes) = 0;

  // Asked about fused kinds, and about products in bf16. On a no, the op records its definition instead.
  virtual bool supports(const Kind& kind, DType dtype) const = 0;

  virtual std::unique_ptr<Stream> open_stream() = 0;
};

// Whether a variable such as HEDDLE_IMMEDIATE is set, and not to 0.
bool set_in_environment(const char* name);

// Defined in backends/. Throws, saying why, if the device cannot run here.
Backend& backend_for(Device device);

}  // namespace heddle
