// The calls into OpenBLAS.
#include <cblas.h>
#include <heddle/backends/cpu/blas.h>
#include <heddle/backends/shared_library.h>

namespace heddle::cpu {
namespace {

const SharedLibrary& openblas() {
  static const SharedLibrary library = [] {
    const SharedLibrary loaded("libopenblas.so.0");
    loaded.find<decltype(openblas_set_num_threads)>("openblas_set_num_threads")(1);
    return loaded;
  }();
  return library;
}

}  // namespace

template <class T>
void blas_multiply(int64_t rows, int64_t columns, int64_t depth, BlasMatrix<T> a, BlasMatrix<T> b, T* c,
                   int64_t c_row) {
  constexpr bool kSingle = std::is_same_v<T, float>;
  using Gemm = std::conditional_t<kSingle, decltype(cblas_sgemm), decltype(cblas_dgemm)>;
  static Gemm* const gemm = openblas().find<Gemm>(kSingle ? "cblas_sgemm" : "cblas_dgemm");
  const auto form = [](bool transposed) { return transposed ? CblasTrans : CblasNoTrans; };
  gemm(CblasRowMajor, form(a.transposed), form(b.transposed), rows, columns, depth, 1, a.data, a.stride, b.data,
       b.stride, 1, c, c_row);
}

template void blas_multiply(int64_t, int64_t, int64_t, BlasMatrix<float>, BlasMatrix<float>, float*, int64_t);
template void blas_multiply(int64_t, int64_t, int64_t, BlasMatrix<double>, BlasMatrix<double>, double*, int64_t);

}  // namespace heddle::cpu
