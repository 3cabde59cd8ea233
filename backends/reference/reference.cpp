// Runs a batch exactly as it was recorded: no plan, no fusion and no reuse of memory.
#include <heddle/backends/reference/reference.h>

#include <cstring>

namespace heddle::reference {
namespace {

class ReferenceStream : public Stream {
 public:
  void run(const Batch& batch) override {
    std::vector<HostBlock> temporaries;
    std::vector<void*> addresses(batch.addresses.begin(), batch.addresses.end());
    for (size_t i = 0; i < addresses.size(); ++i) {
      const Buffer& buffer = batch.buffers[i];
      if (buffer.temporary()) addresses[i] = temporaries.emplace_back(buffer.bytes).data();
      if (buffer.fresh) std::memset(addresses[i], 0xFF, buffer.bytes);  // an element that no launch writes is NaN
    }
    const Frame frame{addresses, batch.offsets, batch.scalars, *this};
    for (Launch launch : batch.launches) {
      if (launch.assigns() && fault) continue;
      launch.broadcast_inputs();
      reference::run(launch, frame);
    }
  }
};

class ReferenceBackend : public HostBackend {
 public:
  bool supports(const Kind& kind, DType /*dtype*/) const override { return std::holds_alternative<kind::Matmul>(kind); }
  std::unique_ptr<Stream> open_stream() override { return std::make_unique<ReferenceStream>(); }
};

}  // namespace

std::unique_ptr<Backend> make_backend() { return std::make_unique<ReferenceBackend>(); }

}  // namespace heddle::reference
