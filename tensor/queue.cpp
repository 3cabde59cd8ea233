// The queue. A storage belongs to at most one queue at a time: a thread that needs another's storage runs that
// queue first, which orders every read and write without any other lock.
#include <heddle/tensor/backend.h>
#include <heddle/tensor/check.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <mutex>
#include <utility>

namespace heddle {
namespace {

constexpr size_t kMaxLaunches = 8192;
constexpr int64_t kMaxKeptBytes = int64_t{64} << 20;  // of inputs that only the queue keeps alive

struct Call {
  const char* name;
  const Kind& kind;
  TensorRefs inputs, outputs;
  std::span<const Scalar> scalars;
  const std::shared_ptr<const Program>& program;
};

template <class T>
bool same(const T& a, const T& b) {
  return a == b;
}
// A variant's own comparison is an indirect call, which the processor often mispredicts.
template <class... T>
bool same(const std::variant<T...>& a, const std::variant<T...>& b) {
  return a.index() == b.index() && ((std::holds_alternative<T>(a) && std::get<T>(a) == std::get<T>(b)) || ...);
}

}  // namespace

class Queue {
 public:
  void record(const Call& call) {
    const Device device = call.outputs[0].tensor->device();
    std::unique_lock lock(mutex_);
    for (;;) {
      if (device != device_ || stream_ == nullptr) switch_to(device);
      Storage* busy = claim(call.name, call.inputs);
      if (busy == nullptr) busy = claim(call.name, call.outputs);
      if (busy == nullptr) break;
      lock.unlock();  // holding two queues' locks at once could deadlock
      take_over(*busy);
      lock.lock();
    }
    append(call);
    if (size_ >= kMaxLaunches || keeps_too_much()) run();
  }

  void flush() {
    const std::lock_guard lock(mutex_);
    run();
  }

  void throw_fault() {
    const std::lock_guard lock(mutex_);
    for (auto& [device, stream] : streams_) {
      stream->wait();
      if (const auto fault = std::exchange(stream->fault, std::nullopt)) throw DataError(*fault);
    }
  }

  PlanStats stats() {
    const std::lock_guard lock(mutex_);
    return stream_ != nullptr ? stream_->stats() : PlanStats{};
  }

  // At a thread's exit. Returns false if an error still waits for a reader; otherwise frees plans and workspace.
  bool close() {
    const std::lock_guard lock(mutex_);
    run();
    for (auto& [device, stream] : streams_) {
      stream->wait();
      if (!stream->fault) continue;
      std::fprintf(stderr, "heddle: a thread ended before it read this error: %s\n", stream->fault->c_str());
      return false;
    }
    stream_ = nullptr;
    streams_.clear();
    return true;
  }

  // Makes a storage safe to use on the calling thread, whichever thread wrote it.
  static void take_over(Storage& storage) {
    if (Queue* other = storage.pending.load(std::memory_order_acquire)) other->flush();
    if (Queue* other = storage.suspect.exchange(nullptr)) other->throw_fault();
  }

 private:
  // A batch covers one device.
  void switch_to(Device device) {
    run();
    auto known = std::find_if(streams_.begin(), streams_.end(), [&](const auto& s) { return s.first == device; });
    if (known == streams_.end()) known = streams_.emplace(known, device, backend_for(device).open_stream());
    device_ = device;
    last_size_ = 0;
    stream_ = known->second.get();
  }

  // Lists the tensors' storages, and returns the first that another thread must give up.
  Storage* claim(const char* name, TensorRefs tensors) {
    for (const auto [tensor] : tensors) {
      if (!tensor->defined()) continue;
      Storage& storage = *tensor->storage();
      Queue* owner = storage.pending.load(std::memory_order_acquire);
      if (owner == this) continue;
      require(storage.device == device_, "{}: tensors are on two devices, {} and {}; move one with to()", name,
              storage.device, device_);
      if (storage.counts) continue;
      const Queue* suspect = storage.suspect.load();
      if (owner != nullptr || (suspect != nullptr && suspect != this)) return &storage;
      require(!storage.lost, "{}: an operand has no values, because the work that made it failed", name);
      if (storage.data == nullptr) {
        storage.pending.store(this, std::memory_order_release);  // an op's new result: no other thread has it yet
      } else if (!storage.pending.compare_exchange_strong(owner, this)) {
        return &storage;
      }
      storage.slot = static_cast<int>(storages_.size());
      storages_.push_back(tensor->storage());
      if (storage.data != nullptr) new_input_bytes_ += storage.bytes();
    }
    return nullptr;
  }

  // Each launch takes the place of the last batch's. A steady loop finds it there already, and so writes nothing,
  // allocates nothing, and need not search for its plan.
  void append(const Call& call) {
    if (size_ == launches_.size()) launches_.emplace_back();
    Launch& launch = launches_[size_++];
    set(launch.name, call.name);
    set(launch.kind, call.kind);
    set(launch.program, call.program);
    set(launch.first_scalar, static_cast<int>(scalars_.size()));
    for (const Scalar& scalar : call.scalars) scalars_.push_back(scalar);
    describe(call.inputs, launch.inputs);
    describe(call.outputs, launch.outputs);
  }

  void describe(TensorRefs tensors, std::vector<Operand>& operands) {
    auto operand = operands.begin();
    for (const auto [tensor] : tensors) {
      if (!tensor->defined()) continue;
      if (operand == operands.end()) operand = add_operand(operands);
      const auto& [storage, layout, offset, origin] = tensor->state();
      set(operand->buffer, storage->counts ? Operand::kCounting : storage->slot);
      set(operand->dtype, storage->dtype);
      set(operand->layout, layout);
      operand++->offset = static_cast<int>(offsets_.size());
      offsets_.push_back(offset);
    }
    differs_ = differs_ || operand != operands.end();
    operands.erase(operand, operands.end());
  }

  [[gnu::cold]] std::vector<Operand>::iterator add_operand(std::vector<Operand>& operands) {
    differs_ = true;
    return operands.emplace(operands.end());
  }

  template <class T>
  void set(T& field, const T& value) {
    if (!differs_ && same(field, value)) return;
    field = value;
    differs_ = true;
  }

  bool keeps_too_much() {
    if (new_input_bytes_ < kMaxKeptBytes) return false;
    new_input_bytes_ = 0;
    int64_t kept = 0;
    for (const auto& storage : storages_)
      kept += storage->data != nullptr && storage.use_count() == 1 ? storage->bytes() : 0;
    return kept >= kMaxKeptBytes;
  }

  void run() {
    try {
      if (size_ > 0) run_batch();
    } catch (...) {
      for (size_t i = 0; i < buffers_.size(); ++i) storages_[i]->lost = buffers_[i].fresh;
      last_size_ = 0;
      clear();
      throw;
    }
    clear();
  }

  void run_batch() {
    buffers_.resize(storages_.size());
    addresses_.resize(storages_.size());
    std::ranges::transform(storages_, buffers_.begin(), [](const auto& storage) {
      return Buffer{.bytes = storage->bytes(), .fresh = storage->data == nullptr, .held = storage.use_count() > 1};
    });
    for (size_t i = 0; i < storages_.size(); ++i) {
      if (buffers_[i].fresh && buffers_[i].held) storages_[i]->allocate();
      addresses_[i] = storages_[i]->data;
    }
    const bool repeats = last_size_ == size_ && !differs_;
    stream_->run({{launches_.data(), size_}, buffers_, addresses_, offsets_, scalars_, repeats});
    last_size_ = size_;
    if (!stream_->may_have_faulted()) return;
    for (size_t i = 0; i < size_; ++i) {
      for (const Operand& output : launches_[i].outputs) storages_[output.buffer]->suspect = this;
    }
  }

  void clear() {
    for (const auto& storage : storages_) storage->pending.store(nullptr, std::memory_order_release);
    storages_.clear();
    buffers_.clear();
    addresses_.clear();
    offsets_.clear();
    scalars_.clear();
    size_ = 0;
    differs_ = false;
    new_input_bytes_ = 0;
  }

  std::mutex mutex_;
  std::vector<std::pair<Device, std::unique_ptr<Stream>>> streams_;
  Device device_;
  Stream* stream_ = nullptr;

  std::vector<Launch> launches_;
  size_t size_ = 0, last_size_ = 0;
  bool differs_ = false;  // from the last batch, so far
  std::vector<std::shared_ptr<Storage>> storages_;
  std::vector<Buffer> buffers_;
  std::vector<void*> addresses_;
  std::vector<int64_t> offsets_;
  std::vector<Scalar> scalars_;
  int64_t new_input_bytes_ = 0;
};

namespace {

// Lends a queue to a thread. Queues are reused and never freed, because storages that outlive a thread point at them.
class Lease {
 public:
  Lease() {
    const std::lock_guard lock(pool().mutex);
    if (pool().idle.empty()) pool().idle.push_back(&pool().all.emplace_back());
    queue_ = pool().idle.back();
    pool().idle.pop_back();
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  ~Lease() {
    try {
      if (!queue_->close()) return;
      const std::lock_guard lock(pool().mutex);
      pool().idle.push_back(queue_);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "heddle: %s\n", error.what());
    }
  }

  Queue* queue() const { return queue_; }

 private:
  struct Pool {
    std::mutex mutex;
    std::list<Queue> all;
    std::vector<Queue*> idle;
  };
  static Pool& pool() {
    static auto* const pool = new Pool;
    return *pool;
  }

  Queue* queue_;
};

Queue& own_queue() {
  thread_local Queue* queue = nullptr;
  if (queue == nullptr) {
    thread_local const Lease lease;
    queue = lease.queue();
  }
  return *queue;
}

void throw_if_nan(const char* name, TensorRefs outputs) {
  const DetectNan not_while_reading(false);
  for (const auto [output] : outputs) {
    if (!output->defined() || !is_floating(output->dtype())) continue;
    for (const double value : output->to_vector<double>()) {
      if (std::isnan(value)) fail<DataError>("{}: made a NaN in a result of shape {}", name, output->shape());
    }
  }
}

}  // namespace

bool set_in_environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' && std::string_view(value) != "0";
}

Modes& modes() {
  thread_local Modes modes{.immediate = set_in_environment("HEDDLE_IMMEDIATE"),
                           .detect_nan = set_in_environment("HEDDLE_DETECT_NAN")};
  return modes;
}

void enqueue(const char* name, const Kind& kind, TensorRefs inputs, TensorRefs outputs, std::span<const Scalar> scalars,
             const std::shared_ptr<const Program>& program) {
  own_queue().record({name, kind, inputs, outputs, scalars, program});
  const Modes now = modes();
  if (now.immediate || now.detect_nan) synchronize();
  if (now.detect_nan) throw_if_nan(name, outputs);
}

void flush() { own_queue().flush(); }

void synchronize() {
  own_queue().flush();
  own_queue().throw_fault();
}

void settle(Storage& storage) {
  Queue::take_over(storage);
  own_queue().throw_fault();
  require(!storage.lost, "read: the tensor has no values, because the work that made it failed");
}

PlanStats plan_stats() { return own_queue().stats(); }

}  // namespace heddle
