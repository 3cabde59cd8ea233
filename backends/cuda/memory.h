// Device memory, and the way that host data gets there. All computing is ordered on the main lane, so a block can be
// handed out again as soon as it is given back: whatever uses it next runs after whatever used it last.
#pragma once

#include <heddle/backends/cuda/driver.h>

#include <deque>
#include <map>

namespace heddle::cuda {

class Allocator {
 public:
  explicit Allocator(Driver& driver) : driver_(driver) {}

  // Throws OutOfMemory only after giving every spare block back to the driver.
  void* take(int64_t bytes);
  void give_back(void* data, int64_t bytes) noexcept;

 private:
  Driver& driver_;
  std::map<int64_t, std::vector<void*>> spare_;  // by size; the latest is reused first, which keeps addresses steady
  int64_t in_use_ = 0;
};

// Sends host data through a ring of pinned memory, so that the caller's copy is free at once and nobody waits unless
// the ring is full. Events say when each part of the ring may be written again.
class Uploader {
 public:
  static constexpr int kEvents = 257;  // it uses the events below this number

  explicit Uploader(Driver& driver) : driver_(driver) {}

  // The data arrives in the main lane's order.
  void send(void* to, const void* from, int64_t bytes);

 private:
  struct InFlight {
    int64_t start;
    int event;
  };

  void send_piece(std::byte* to, const std::byte* from, int64_t bytes);

  Driver& driver_;
  std::byte* pinned_ = nullptr;
  std::byte* landing_ = nullptr;  // the same ring on the device
  int64_t head_ = 0;              // it only grows; a place in the ring is this modulo the ring's size
  int64_t pieces_ = 0;
  std::deque<InFlight> in_flight_;
};

}  // namespace heddle::cuda
