// Matrix products through cuBLASLt. It is column-major, so a row-major D = A B is asked for as Dᵀ = Bᵀ Aᵀ: B goes
// first, each matrix is described as its own transpose, and the bias then has one value for each of the library's rows.
#include <cublasLt.h>
#include <heddle/backends/cuda/nvidia/nvidia.h>
#include <heddle/backends/shared_library.h>

#include <array>
#include <map>

namespace heddle::cuda {
namespace {

const SharedLibrary& library() {
  static const SharedLibrary loaded(message("libcublasLt.so.{}", CUBLAS_VER_MAJOR));
  return loaded;
}

void check(cublasStatus_t status, const char* what) {
  if (status == CUBLAS_STATUS_ALLOC_FAILED) fail<OutOfMemory>("out of memory: the GPU has no room for cuBLASLt");
  if (status != CUBLAS_STATUS_SUCCESS)
    fail("cuda: {} failed: {}", what, HEDDLE_FIND(library(), cublasLtGetStatusString)(status));
}

#define HEDDLE_LT(function, ...) check(HEDDLE_FIND(library(), function)(__VA_ARGS__), #function)

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

cudaDataType type_of(DType dtype) {
  if (dtype == DType::bf16) return CUDA_R_16BF;
  return dtype == DType::f32 ? CUDA_R_32F : CUDA_R_64F;
}

Owned<cublasLtMatrixLayout_t> describe(const ProductCall& call, const MatrixForm& form, int64_t rows, int64_t columns) {
  if (form.transposed) std::swap(rows, columns);
  cublasLtMatrixLayout_t made = nullptr;
  HEDDLE_LT(cublasLtMatrixLayoutCreate, &made, type_of(call.dtype), columns, rows, form.pitch);
  Owned<cublasLtMatrixLayout_t> layout(made, HEDDLE_FIND(library(), cublasLtMatrixLayoutDestroy));
  if (call.batches > 1) {
    const auto batches = static_cast<std::int32_t>(call.batches);
    HEDDLE_LT(cublasLtMatrixLayoutSetAttribute, made, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batches, sizeof batches);
    HEDDLE_LT(cublasLtMatrixLayoutSetAttribute, made, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &form.batch_stride,
              sizeof form.batch_stride);
  }
  return layout;
}

Owned<cublasLtMatmulDesc_t> describe(const ProductCall& call) {
  const bool doubles = call.dtype == DType::f64;
  const cublasComputeType_t single =
      call.tf32 && call.dtype == DType::f32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  cublasLtMatmulDesc_t made = nullptr;
  HEDDLE_LT(cublasLtMatmulDescCreate, &made, doubles ? CUBLAS_COMPUTE_64F : single, doubles ? CUDA_R_64F : CUDA_R_32F);
  Owned<cublasLtMatmulDesc_t> operation(made, HEDDLE_FIND(library(), cublasLtMatmulDescDestroy));
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, std::uint32_t value) {
    HEDDLE_LT(cublasLtMatmulDescSetAttribute, made, attribute, &value, sizeof value);
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, call.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(CUBLASLT_MATMUL_DESC_TRANSB, call.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  const cublasLtEpilogue_t with_bias = call.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS;
  const cublasLtEpilogue_t without = call.relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT;
  set(CUBLASLT_MATMUL_DESC_EPILOGUE, call.bias ? with_bias : without);
  return operation;
}

std::uint32_t alignment_of(const void* address) {
  const std::uintptr_t bits = reinterpret_cast<std::uintptr_t>(address) | 256U;
  return static_cast<std::uint32_t>(bits & -bits);
}

class Product : public Routine {
 public:
  Product(const ProductCall& call, cublasLtHandle_t handle, const StreamOf& stream_of, int64_t workspace_bytes)
      : call_(call),
        handle_(handle),
        stream_of_(stream_of),
        workspace_bytes_(workspace_bytes),
        operation_(describe(call)),
        a_(describe(call, call.a, call.rows, call.depth)),
        b_(describe(call, call.b, call.depth, call.columns)),
        d_(describe(call, {false, call.columns, call.rows * call.columns}, call.rows, call.columns)) {
    // Most need no workspace, and products that shared one could not run side by side.
    workspace_bytes_ = static_cast<int64_t>(choice_for({256, 256, 256, 256}).workspaceSize);
  }

  int64_t workspace_bytes() const override { return workspace_bytes_; }

  void run(Lane lane, std::span<void* const> addresses) override {
    cudaStream_t stream = stream_of_(lane);
    void* d = addresses[addresses.size() - 2];
    const void* c = call_.residual ? addresses[addresses.size() - 3] : d;
    const void* bias = call_.bias ? addresses[2] : nullptr;
    if (call_.bias)
      HEDDLE_LT(cublasLtMatmulDescSetAttribute, operation_.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias,
                sizeof bias);
    // The bias has no preference of its own, so it limits the result's.
    const std::uint32_t bias_alignment = alignment_of(bias);
    const cublasLtMatmulAlgo_t& algorithm =
        choice_for({alignment_of(addresses[1]), alignment_of(addresses[0]), std::min(alignment_of(c), bias_alignment),
                    std::min(alignment_of(d), bias_alignment)})
            .algo;
    const std::array<float, 2> floats{1, call_.residual ? 1.0F : 0.0F};
    const std::array<double, 2> doubles{floats[0], floats[1]};
    const auto factor = [&](int i) {
      return call_.dtype == DType::f64 ? static_cast<const void*>(&doubles[i]) : &floats[i];
    };
    HEDDLE_LT(cublasLtMatmul, handle_, operation_.get(), factor(0), addresses[1], b_.get(), addresses[0], a_.get(),
              factor(1), c, d_.get(), d, d_.get(), &algorithm, addresses.back(), workspace_bytes_, stream);
  }

 private:
  using Alignments = std::array<std::uint32_t, 4>;

  // A view's offset is an argument, and the library's choice depends on how the addresses are aligned.
  const cublasLtMatmulHeuristicResult_t& choice_for(const Alignments& alignments) {
    if (const auto known = algorithms_.find(alignments); known != algorithms_.end()) return known->second;
    cublasLtMatmulPreference_t made = nullptr;
    HEDDLE_LT(cublasLtMatmulPreferenceCreate, &made);
    const Owned<cublasLtMatmulPreference_t> preference(made, HEDDLE_FIND(library(), cublasLtMatmulPreferenceDestroy));
    const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      HEDDLE_LT(cublasLtMatmulPreferenceSetAttribute, made, attribute, &value, sizeof value);
    };
    set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<std::uint64_t>(workspace_bytes_));
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignments[0]);
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignments[1]);
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignments[2]);
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignments[3]);
    // The parts of a split sum must meet in f32, and not in bf16.
    if (call_.dtype == DType::bf16)
      set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    HEDDLE_LT(cublasLtMatmulAlgoGetHeuristic, handle_, operation_.get(), b_.get(), a_.get(), d_.get(), d_.get(), made,
              1, &best, &found);
    require(found > 0, "matmul: cuBLASLt has no algorithm for ({}, {}) times ({}, {}) in {}", call_.rows, call_.depth,
            call_.depth, call_.columns, call_.dtype);
    return algorithms_[alignments] = best;
  }

  ProductCall call_;
  cublasLtHandle_t handle_;
  const StreamOf& stream_of_;
  int64_t workspace_bytes_;
  Owned<cublasLtMatmulDesc_t> operation_;
  Owned<cublasLtMatrixLayout_t> a_, b_, d_;
  std::map<Alignments, cublasLtMatmulHeuristicResult_t> algorithms_;
};

class CublasLt : public Products {
 public:
  // NVIDIA recommends a workspace of 32 MiB from Hopper on, and 4 MiB before.
  CublasLt(StreamOf stream_of, int capability)
      : stream_of_(std::move(stream_of)), workspace_bytes_(int64_t{capability >= 90 ? 32 : 4} << 20) {
    stream_of_(kMainLane);
    cublasLtHandle_t made = nullptr;
    HEDDLE_LT(cublasLtCreate, &made);
    handle_ = {made, HEDDLE_FIND(library(), cublasLtDestroy)};
  }

  std::unique_ptr<Routine> prepare(const ProductCall& call) override {
    return std::make_unique<Product>(call, handle_.get(), stream_of_, workspace_bytes_);
  }

 private:
  StreamOf stream_of_;
  int64_t workspace_bytes_;
  Owned<cublasLtHandle_t> handle_{nullptr, nullptr};
};

}  // namespace

std::unique_ptr<Products> open_cublaslt(StreamOf stream_of, int capability) {
  return std::make_unique<CublasLt>(std::move(stream_of), capability);
}

}  // namespace heddle::cuda
