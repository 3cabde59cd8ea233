// Prefetcher: computes make(first), make(first + 1), ... on a background thread, a little ahead of their use.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

namespace heddle::data {

template <class Item>
class Prefetcher {
 public:
  Prefetcher(std::int64_t first, std::int64_t end, std::function<Item(std::int64_t)> make)
      : make_(std::move(make)), thread_([this, first, end] { work(first, end); }) {}
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;

  ~Prefetcher() {
    change([&] { stopped_ = true; });
    thread_.join();
  }

  // Throws what `make` threw, in that item's turn.
  Item next() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !ready_.empty() || error_; });
    if (ready_.empty()) std::rethrow_exception(error_);
    Item item = std::move(ready_.front());
    ready_.pop_front();
    changed_.notify_one();
    return item;
  }

 private:
  static constexpr size_t kDepth = 2;

  void change(const std::function<void()>& edit) {
    const std::lock_guard lock(mutex_);
    edit();
    changed_.notify_one();
  }

  bool wait_for_room() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return ready_.size() < kDepth || stopped_; });
    return !stopped_;
  }

  void work(std::int64_t first, std::int64_t end) {
    try {
      for (std::int64_t i = first; i < end && wait_for_room(); ++i) {
        Item item = make_(i);
        change([&] { ready_.push_back(std::move(item)); });
      }
    } catch (...) {
      change([&] { error_ = std::current_exception(); });
    }
  }

  std::function<Item(std::int64_t)> make_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Item> ready_;
  std::exception_ptr error_;
  bool stopped_ = false;
  std::thread thread_;  // last, so that it starts when the rest is ready
};

}  // namespace heddle::data
