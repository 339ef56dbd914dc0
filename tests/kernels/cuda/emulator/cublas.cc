// cuBLASLt's products. The descriptors are the library's own, which needs no GPU for them.
#include <cublasLt.h>

#include <utility>

#include "tests/kernels/cuda/emulator/machine.h"

namespace emulator {
namespace {

constexpr const char* kCublas = "libcublasLt.so.13";

// The library refuses a size that is not the attribute's.
template <typename T>
T read_attribute(auto get, auto descriptor, auto attribute) {
  T value{};
  size_t written = 0;
  require(get(descriptor, attribute, &value, sizeof(value), &written) == CUBLAS_STATUS_SUCCESS,
          "a descriptor must be valid");
  return value;
}

int32_t read_setting(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute) {
  return read_attribute<int32_t>(ORIGINAL(kCublas, cublasLtMatmulDescGetAttribute), operation, attribute);
}

/// A batch of column-major matrices, after any transposition.
struct Matrices {
  Matrices(cublasLtMatrixLayout_t layout, bool is_transposed) {
    static const auto get = ORIGINAL(kCublas, cublasLtMatrixLayoutGetAttribute);
    type = read_attribute<uint32_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_TYPE);
    rows = read_attribute<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_ROWS);
    columns = read_attribute<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_COLS);
    column_step = leading = read_attribute<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_LD);
    batch = read_attribute<int32_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
    batch_step = read_attribute<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
    require(rows > 0 && columns > 0 && batch > 0, "a matrix must have elements");
    require(batch <= 65535, "a batch must fit in an axis of a grid");
    require(leading >= rows && batch_step >= 0, "columns must not overlap, nor a batch run backwards");
    if (!is_transposed) return;
    std::swap(rows, columns);
    std::swap(row_step, column_step);
  }

  int64_t at(int64_t matrix, int64_t row, int64_t column) const {
    return (matrix * batch_step) + (row * row_step) + (column * column_step);
  }
  int64_t extent() const { return at(batch - 1, rows - 1, columns - 1) + 1; }

  bool is_aligned(const void* address, uint64_t bytes) const {
    const uint64_t steps = static_cast<uint64_t>(leading | batch_step) * (type == CUDA_R_64F   ? 8
                                                                          : type == CUDA_R_32F ? 4
                                                                                               : 2);
    return (reinterpret_cast<uintptr_t>(address) | steps) % bytes == 0;
  }

  uint32_t type;
  int64_t rows, columns, batch, leading, batch_step, column_step, row_step = 1;
};

struct Product {
  Product(cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t left, cublasLtMatrixLayout_t right,
          cublasLtMatrixLayout_t output)
      : a(left, read_setting(operation, CUBLASLT_MATMUL_DESC_TRANSA) == CUBLAS_OP_T),
        b(right, read_setting(operation, CUBLASLT_MATMUL_DESC_TRANSB) == CUBLAS_OP_T),
        d(output, false),
        computes_in(read_setting(operation, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE)) {
    require(
        a.rows == d.rows && a.columns == b.rows && b.columns == d.columns && a.batch == d.batch && b.batch == d.batch,
        "a product's sizes must agree");
    const auto scale_type = static_cast<uint32_t>(read_setting(operation, CUBLASLT_MATMUL_DESC_SCALE_TYPE));
    require(a.type == d.type && b.type == d.type && scale_type == (d.type == CUDA_R_64F ? CUDA_R_64F : CUDA_R_32F) &&
                (d.type == CUDA_R_64F) == (computes_in == CUBLAS_COMPUTE_64F) &&
                (!is_narrow() || computes_in == CUBLAS_COMPUTE_32F),
            "a product's types must agree");
  }

  bool is_narrow() const { return d.type != CUDA_R_32F && d.type != CUDA_R_64F; }

  template <typename T>
  void multiply(const void* left, const void* right, void* output) const {
    const T* first = locate_elements<T>(left, a.extent());
    const T* second = locate_elements<T>(right, b.extent());
    T* result = locate_elements<T>(output, d.extent());
    for (int64_t i = 0; i < d.batch * d.rows * d.columns; ++i) {
      const int64_t matrix = i / d.rows / d.columns, row = i % d.rows, column = i / d.rows % d.columns;
      const T* x = first + a.at(matrix, row, 0);
      const T* y = second + b.at(matrix, 0, column);
      double total = 0;
      for (int64_t k = 0; k < a.columns; ++k)
        total += static_cast<double>(x[k * a.column_step]) * static_cast<double>(y[k * b.row_step]);
      result[d.at(matrix, row, column)] = static_cast<T>(total);
    }
  }

  Matrices a, b, d;
  int32_t computes_in;
};

}  // namespace

extern "C" {

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  require_no_capture();
  *handle = reinterpret_cast<cublasLtHandle_t>(new char);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  delete reinterpret_cast<char*>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

// The algorithm needs all the alignment and workspace that it is offered. There is none for a depth of 23, so that
// tests reach the kernel that stands in for the library.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t left, cublasLtMatrixLayout_t right,
                                              cublasLtMatrixLayout_t /*addend*/, cublasLtMatrixLayout_t output,
                                              cublasLtMatmulPreference_t preference, int /*wanted*/,
                                              cublasLtMatmulHeuristicResult_t results[], int* found) {
  const Product product(operation, left, right, output);
  if (product.a.columns == 23) return CUBLAS_STATUS_NOT_SUPPORTED;
  const auto get = ORIGINAL(kCublas, cublasLtMatmulPreferenceGetAttribute);
  const auto schemes = read_attribute<uint32_t>(get, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK);
  require(!product.is_narrow() || (schemes & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) == 0,
          "partial sums must not be kept in a narrow type");
  results[0] = {.algo = {{read_attribute<uint32_t>(get, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES),
                          read_attribute<uint32_t>(get, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES),
                          read_attribute<uint32_t>(get, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES),
                          read_attribute<uint64_t>(get, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)}},
                .state = CUBLAS_STATUS_SUCCESS};
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* left, cublasLtMatrixLayout_t left_layout, const void* right,
                              cublasLtMatrixLayout_t right_layout, const void* beta, const void* /*addend*/,
                              cublasLtMatrixLayout_t /*addend_layout*/, void* output,
                              cublasLtMatrixLayout_t output_layout, const cublasLtMatmulAlgo_t* algorithm,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  const Product product(operation, left_layout, right_layout, output_layout);
  const auto value = [&](const void* scale) {
    return product.d.type == CUDA_R_64F ? *static_cast<const double*>(scale) : *static_cast<const float*>(scale);
  };
  require(value(alpha) == 1 && value(beta) == 0, "only an alpha of 1 and a beta of 0 are emulated");
  require(product.a.is_aligned(left, algorithm->data[0]) && product.b.is_aligned(right, algorithm->data[1]) &&
              product.d.is_aligned(output, algorithm->data[2]),
          "matrices must be as aligned as their algorithm was promised");
  require(reinterpret_cast<uintptr_t>(workspace) % 256 == 0 && workspace_bytes >= algorithm->data[3],
          "a workspace must be aligned, and as large as was promised");
  count("library calls");
  if (product.computes_in == CUBLAS_COMPUTE_32F_FAST_TF32) count("library calls in TF32");
  const cudaError_t status = queue(stream, [=] {
    spoil(workspace, workspace_bytes);
    dispatch(static_cast<cudaDataType_t>(product.d.type),
             [&]<typename T>(T) { product.multiply<T>(left, right, output); });
  });
  return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

}  // extern "C"

}  // namespace emulator
