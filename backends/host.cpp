// Host memory. Large blocks are kept for reuse, because the page faults of a fresh one cost more than filling it.
#include <heddle/backends/faults.h>
#include <heddle/backends/host.h>
#include <heddle/backends/sizes.h>
#include <sys/mman.h>

#include <cstring>
#include <deque>
#include <functional>
#include <mutex>

namespace heddle {
namespace {

constexpr int64_t kLarge = int64_t{64} << 10;
constexpr int64_t kHugePage = int64_t{2} << 20;
constexpr int64_t kMaxSpareBytes = int64_t{256} << 20;
constexpr size_t kMaxSpareBlocks = 128;
constexpr int64_t kAlignment = 64;

class LargeBlocks {
 public:
  void* take(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    // Linux grants more than it has and kills the process later, so the limit is kept here.
    if (in_use_ + bytes > host_limits().memory) {
      fail<OutOfMemory>("out of memory: {} more bytes do not fit beside {} in {}", bytes, in_use_,
                        host_limits().memory);
    }
    void* data = nullptr;
    const auto spare =
        std::find_if(spare_.begin(), spare_.end(), [&](const Block& block) { return block.bytes == bytes; });
    if (spare != spare_.end()) {
      data = spare->data;
      spare_bytes_ -= bytes;
      spare_.erase(spare);
    } else if (posix_memalign(&data, bytes >= kHugePage ? kHugePage : kAlignment, bytes) != 0) {
      fail<OutOfMemory>("out of memory: the system refused {} bytes", bytes);
    } else if (bytes >= kHugePage) {
#ifdef MADV_HUGEPAGE
      madvise(data, bytes, MADV_HUGEPAGE);
#endif
    }
    in_use_ += bytes;
    return data;
  }

  void give_back(void* data, int64_t bytes) noexcept {
    const std::lock_guard lock(mutex_);
    in_use_ -= bytes;
    if (bytes > kMaxSpareBytes) return std::free(data);
    spare_.push_front({data, bytes});
    spare_bytes_ += bytes;
    for (; spare_bytes_ > kMaxSpareBytes || spare_.size() > kMaxSpareBlocks; spare_.pop_back()) {
      spare_bytes_ -= spare_.back().bytes;
      std::free(spare_.back().data);
    }
  }

 private:
  struct Block {
    void* data;
    int64_t bytes;
  };

  std::mutex mutex_;
  std::deque<Block> spare_;  // the most recently used first
  int64_t in_use_ = 0;
  int64_t spare_bytes_ = 0;
};

LargeBlocks& large_blocks() {
  static auto* const blocks = new LargeBlocks;
  return *blocks;
}

void* allocate_host(int64_t bytes) {
  if (bytes >= kLarge) return large_blocks().take(size_class(bytes));
  // Less than a vector needs no alignment, and plain malloc is several times faster.
  void* data = bytes < kAlignment ? std::malloc(std::max<int64_t>(bytes, 1))
                                  : std::aligned_alloc(kAlignment, round_up(bytes, kAlignment));
  if (data == nullptr) fail<OutOfMemory>("out of memory: the system refused {} bytes", bytes);
  return data;
}

void release_host(void* data, int64_t bytes) noexcept {
  if (bytes >= kLarge)
    large_blocks().give_back(data, size_class(bytes));
  else
    std::free(data);
}

void record_fault(Stream& stream, const std::function<std::string()>& describe) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (!stream.fault) stream.fault = describe();
}

}  // namespace

int64_t HostBackend::capacity() const {
  static const int64_t memory = host_limits().memory;
  return memory;
}

void* HostBackend::allocate(int64_t bytes) { return allocate_host(bytes); }
void HostBackend::release(void* data, int64_t bytes) noexcept { release_host(data, bytes); }
void HostBackend::upload(void* data, const void* host, int64_t bytes) { std::memcpy(data, host, bytes); }
void HostBackend::download(void* host, const void* data, int64_t bytes) { std::memcpy(host, data, bytes); }

HostBlock::HostBlock(int64_t bytes)
    : data_(static_cast<std::byte*>(allocate_host(std::max(bytes, kAlignment))), Release{std::max(bytes, kAlignment)}) {
}
void HostBlock::Release::operator()(std::byte* data) const noexcept { release_host(data, bytes); }

void Frame::report(const Launch& launch, const char* complaint, Scalar value) const {
  record_fault(stream, [&] { return describe_failed_check(launch.name, complaint, value); });
}

void Frame::report_index(const Launch& launch, int64_t index, int64_t size) const {
  record_fault(stream, [&] { return describe_bad_index(launch.name, index, size); });
}

}  // namespace heddle
