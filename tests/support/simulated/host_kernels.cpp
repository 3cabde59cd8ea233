// A thread gets a fiber of its own only when it has to wait, so kernels with no barrier run as a plain loop.
#include "host_kernels.h"

#include <heddle/backends/shared_library.h>
#include <spawn.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "shim_host.h"

namespace heddle::test {
namespace {

namespace fs = std::filesystem;

constexpr size_t kStackBytes = 64 << 10;

class Block {
 public:
  void run(const HostKernel& kernel, const void* parameters) {
    kernel_ = &kernel;
    parameters_ = parameters;
    started_ = 0;
    running_ = kernel.threads;
    fibers_used_ = 0;
    while (started_ < kernel.threads || !ready_.empty()) {
      // Threads that were let go come first, so one warp runs as far ahead of the others as it may.
      if (ready_.empty()) ready_.push_back(new_fiber());
      current_ = ready_.front();
      ready_.pop_front();
      host.thread.x = current_->thread;
      swapcontext(&scheduler_, &current_->context);
    }
    if (running_ > 0) {
      std::fputs("simulated GPU: some threads wait at a barrier or a shuffle that the others never reach\n", stderr);
      std::abort();
    }
  }

  ShimHost host{
      {}, {}, {}, {}, nullptr, [] { instance().sync(); }, [](const void* own) { return instance().exchange(own); }};

  static Block& instance() {
    static auto* const block = new Block;
    return *block;
  }

 private:
  struct Fiber {
    ucontext_t context{};
    std::vector<char> stack = std::vector<char>(kStackBytes);
    unsigned thread = 0;
  };
  struct Warp {
    std::vector<Fiber*> waiting;
    // Two in turn, because a fast lane may hand in its next values before a slow one has read these.
    alignas(8) std::array<std::array<unsigned char, 32 * ShimHost::kLaneBytes>, 2> values{};
    int round = 0;
  };

  Fiber* new_fiber() {
    if (fibers_used_ == fibers_.size()) fibers_.emplace_back();
    Fiber& fiber = fibers_[fibers_used_++];
    getcontext(&fiber.context);
    fiber.context.uc_stack = {fiber.stack.data(), 0, fiber.stack.size()};
    fiber.context.uc_link = &scheduler_;
    makecontext(
        &fiber.context, [] { instance().run_threads(); }, 0);
    return &fiber;
  }

  void run_threads() {
    while (started_ < kernel_->threads) {
      const long next = started_++;
      host.thread.x = current_->thread = host.block.x % 2 == 0 ? next : kernel_->threads - 1 - next;
      kernel_->entry(parameters_);
      --running_;
    }
  }

  // Waits until `count` fibers are in the list.
  void meet(std::vector<Fiber*>& waiting, long count) {
    waiting.push_back(current_);
    if (std::ssize(waiting) == count) {
      ready_.insert(ready_.begin(), waiting.begin(), waiting.end());
      waiting.clear();
    }
    swapcontext(&current_->context, &scheduler_);
  }

  void sync() { meet(at_barrier_, kernel_->threads); }

  const unsigned char* exchange(const void* own) {
    Warp& warp = warps_.at(host.thread.x / 32);
    unsigned char* values = warp.values.at(warp.round).data();
    std::memcpy(values + host.thread.x % 32 * ShimHost::kLaneBytes, own, ShimHost::kLaneBytes);
    if (warp.waiting.size() == 31) warp.round = 1 - warp.round;
    meet(warp.waiting, 32);
    return values;
  }

  const HostKernel* kernel_ = nullptr;
  const void* parameters_ = nullptr;
  long started_ = 0, running_ = 0;
  ucontext_t scheduler_{};
  std::deque<Fiber> fibers_;
  size_t fibers_used_ = 0;
  Fiber* current_ = nullptr;
  std::deque<Fiber*> ready_;
  std::vector<Fiber*> at_barrier_;
  std::array<Warp, 32> warps_;
};

const fs::path& kernels_folder() {
  static const fs::path folder = fs::path(HEDDLE_SOURCE_DIR) / "backends/cuda/kernels";
  return folder;
}
fs::path shim_folder() { return fs::path(HEDDLE_SOURCE_DIR) / "tests/support/simulated"; }

// So that a change to a header compiles everything anew.
size_t hash_of_headers() {
  std::set<fs::path> files{shim_folder() / "shim.cuh", shim_folder() / "shim_host.h", shim_folder() / "hopper.cuh"};
  for (const auto& entry : fs::directory_iterator(kernels_folder())) files.insert(entry.path());
  std::ostringstream text;
  for (const fs::path& file : files) text << std::ifstream(file).rdbuf();
  return std::hash<std::string>()(text.str());
}

void run_command(std::vector<std::string> words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  pid_t child = 0;
  int status = 1;
  if (posix_spawn(&child, arguments[0], nullptr, nullptr, arguments.data(), environ) == 0) waitpid(child, &status, 0);
  require(status == 0, "simulated GPU: {} could not compile {}", words.front(), words.back());
}

}  // namespace

std::vector<HostKernel*> compile_for_host(std::span<const std::string> sources) {
  static const size_t headers = hash_of_headers();
  std::string includes = std::getenv("HEDDLE_TEST_HOPPER") != nullptr ? "#define SHIM_HOPPER\n" : "";
  includes += "#include \"shim.cuh\"\n";
  std::string bodies;
  std::string table;
  for (size_t i = 0; i < sources.size(); ++i) {
    const size_t first_line = sources[i].find('\n') + 1;
    includes += sources[i].substr(0, first_line);
    bodies += message("namespace k{} {{\n{}}}\n", i, sources[i].substr(first_line));
    table += message("{{k{0}::entry, k{0}::kThreads, k{0}::kBytes}}, ", i);
  }
  const std::string text = message(
      "{}{}struct Entry {{ void (*entry)(const void*); long threads, bytes; }};\n"
      "extern \"C\" {{ Entry shim_kernels[] = {{{}}}; }}\n",
      includes, bodies, table);

  const std::string name = message("{}/{:016x}", HEDDLE_KERNEL_CACHE, std::hash<std::string>()(text) ^ headers);
  if (!fs::exists(name + ".so")) {
    const std::string own = message("{}.{}", name, getpid());
    fs::create_directories(HEDDLE_KERNEL_CACHE);
    std::ofstream(own + ".cpp") << text;
    // A vector access that is not aligned would fault on a GPU, so here it traps.
    run_command({HEDDLE_HOST_COMPILER, "-std=c++17", "-shared", "-fPIC", "-nostdlib", "-pipe", "-w",
                 "-fno-strict-aliasing", "-fno-exceptions", "-fno-threadsafe-statics", "-fsanitize=alignment",
                 "-fsanitize-undefined-trap-on-error", "-Wl,-Bsymbolic", "-I" + kernels_folder().string(),
                 "-I" + shim_folder().string(), "-o", own + ".so", own + ".cpp"});
    fs::rename(own + ".so", name + ".so");
    fs::remove(own + ".cpp");
  }
  const SharedLibrary library(name + ".so");
  *library.find<ShimHost*>("shim_host") = &Block::instance().host;
  std::vector<HostKernel*> kernels;
  for (size_t i = 0; i < sources.size(); ++i) kernels.push_back(library.find<HostKernel>("shim_kernels") + i);
  return kernels;
}

void run_on_host(const HostKernel& kernel, std::int64_t blocks, std::int64_t shared_bytes, const void* parameters) {
  Block& block = Block::instance();
  block.host.block_size.x = kernel.threads;
  block.host.grid_size.x = blocks;
  // It starts as NaNs, and what lies beyond it must stay so.
  constexpr size_t kGuardBytes = 1024;
  constexpr unsigned char kPoison = 0xFF;
  std::vector<unsigned char> shared;
  for (std::int64_t number = blocks - 1; number >= 0; --number) {
    shared.assign(shared_bytes + kGuardBytes, kPoison);
    block.host.shared = shared.data();
    block.host.block.x = number;
    block.run(kernel, parameters);
    require(std::count(shared.begin() + shared_bytes, shared.end(), kPoison) == kGuardBytes,
            "simulated GPU: a kernel wrote past its shared memory");
  }
}

}  // namespace heddle::test
