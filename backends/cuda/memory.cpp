// The caching allocator and the upload ring.
#include <heddle/backends/cuda/memory.h>
#include <heddle/backends/sizes.h>
#include <heddle/tensor/check.h>

#include <cstring>

namespace heddle::cuda {
namespace {

constexpr int64_t kRingBytes = int64_t{16} << 20;
constexpr int64_t kMaxPiece = kRingBytes / 4;
constexpr int64_t kWorthOverlapping = int64_t{64} << 10;
constexpr int kArrived = Uploader::kEvents - 1;  // the events below it guard the ring

}  // namespace

void* Allocator::take(int64_t bytes) {
  const int64_t size = size_class(bytes);
  void* data = nullptr;
  if (std::vector<void*>& spare = spare_[size]; !spare.empty()) {
    data = spare.back();
    spare.pop_back();
  } else if (data = driver_.allocate(size); data == nullptr) {
    driver_.wait_for(kMainLane);
    for (auto& [other, blocks] : spare_) {
      for (; !blocks.empty(); blocks.pop_back()) driver_.free(blocks.back());
    }
    data = driver_.allocate(size);
  }
  if (data == nullptr) {
    fail<OutOfMemory>("out of memory: the GPU has no room for {} more bytes; this process holds {} of its {}", bytes,
                      in_use_, driver_.memory_bytes());
  }
  in_use_ += size;
  return data;
}

void Allocator::give_back(void* data, int64_t bytes) noexcept {
  spare_[size_class(bytes)].push_back(data);
  in_use_ -= size_class(bytes);
}

void Uploader::send(void* to, const void* from, int64_t bytes) {
  if (pinned_ == nullptr) {
    pinned_ = static_cast<std::byte*>(driver_.allocate_pinned(kRingBytes));
    landing_ = static_cast<std::byte*>(driver_.allocate(kRingBytes));
  }
  for (int64_t done = 0; done < bytes; done += kMaxPiece) {
    send_piece(static_cast<std::byte*>(to) + done, static_cast<const std::byte*>(from) + done,
               std::min(kMaxPiece, bytes - done));
  }
}

void Uploader::send_piece(std::byte* to, const std::byte* from, int64_t bytes) {
  if (head_ % kRingBytes + bytes > kRingBytes) head_ = round_up(head_, kRingBytes);
  while (!in_flight_.empty() &&
         (head_ + bytes - in_flight_.front().start > kRingBytes || in_flight_.size() == kArrived)) {
    driver_.wait_for_event(in_flight_.front().event);
    in_flight_.pop_front();
  }
  const int64_t place = head_ % kRingBytes;
  const std::byte* source = static_cast<std::byte*>(std::memcpy(pinned_ + place, from, bytes));
  // Earlier kernels may still be using the target's block. So a large piece crosses the bus beside them, into the
  // landing ring, and only a fast copy on the device waits its turn.
  if (bytes >= kWorthOverlapping && landing_ != nullptr) {
    driver_.copy(kUploadLane, landing_ + place, source, bytes);
    driver_.record(kArrived, kUploadLane);
    driver_.make_wait(kMainLane, kArrived);
    source = landing_ + place;
  }
  driver_.copy(kMainLane, to, source, bytes);
  in_flight_.push_back({head_, static_cast<int>(pieces_++ % kArrived)});
  driver_.record(in_flight_.back().event, kMainLane);
  head_ += round_up(bytes, 256);
}

}  // namespace heddle::cuda
