// An allocator for the small objects that every op makes and every step frees: handles, storages, graph nodes and
// their short lists.
// A step frees them in bursts that overflow malloc's own per-thread cache, which doubles the cost of recording.
#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <utility>
#include <vector>

namespace heddle {

template <class T>
class Recycler {
 public:
  using value_type = T;

  Recycler() = default;
  template <class U>
  Recycler(const Recycler<U>& /*other*/) {}
  bool operator==(const Recycler&) const = default;

  T* allocate(size_t count) {
    if (count > kLongest || spares[count].first == nullptr) return static_cast<T*>(::operator new(count * sizeof(T)));
    Spare& spare = spares[count];
    ++spare.room;
    return reinterpret_cast<T*>(std::exchange(spare.first, spare.first->next));
  }

  void deallocate(T* block, size_t count) noexcept {
    if (count > kLongest || spares[count].room == 0) return ::operator delete(block);
    Spare& spare = spares[count];
    if (spare.first == nullptr) free_at_thread_exit();
    --spare.room;
    spare.first = new (block) Link{spare.first};
  }

 private:
  static constexpr size_t kLongest = 4;
  struct Link {
    Link* next;
  };
  struct Spare {
    Link* first = nullptr;
#ifdef __SANITIZE_ADDRESS__
    int room = 0;
#else
    int room = 2048;
#endif
  };

  static void free_at_thread_exit() {
    thread_local struct Cleanup {
      ~Cleanup() {
        for (Spare& spare : spares) {
          while (spare.first != nullptr) ::operator delete(std::exchange(spare.first, spare.first->next));
          spare.room = 0;
        }
      }
    } cleanup;
  }

  static inline thread_local constinit Spare spares[kLongest + 1]{};  // by their count of T
};

template <class T>
using RecycledList = std::vector<T, Recycler<T>>;

template <class T, class... Args>
std::shared_ptr<T> make_recycled(Args&&... args) {
  return std::allocate_shared<T>(Recycler<T>(), std::forward<Args>(args)...);
}

}  // namespace heddle
