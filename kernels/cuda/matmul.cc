// Products, on cuBLASLt. Its matrices are column-major, so a row-major product is done as its transpose.
#include <cublasLt.h>

#include <array>
#include <limits>

#include "kernels/cuda/compile.h"

namespace refluent::kernels::cuda {
namespace {

using enum ir::OpKind;
using cuda::check;

// What NVIDIA recommends for Hopper.
constexpr int64_t kWorkspaceBytes = int64_t{32} << 20U;
// Beyond this, copying the operands into one batch costs less than the launches.
constexpr int64_t kMostCalls = 2;
// cuBLASLt may add up the whole depth in float32, one term after another. A greater depth than this is cut into pieces,
// as long as their sums take no more memory than the factors do.
constexpr int64_t kMostDepth = 1 << 16;
constexpr int64_t kPieceDepth = 1 << 12;
// Some algorithms lay a batch along an axis of the grid that ends at 65,535. A rounder number keeps each part aligned.
constexpr int64_t kMostBatch = 63 << 10;
// With fewer terms than this, a plain kernel takes no longer than its launch.
constexpr int64_t kFewTerms = 1 << 20;

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail(status == CUBLAS_STATUS_ALLOC_FAILED, fmt::format("cuBLASLt failed: {}", cublasLtGetStatusString(status)));
}

cudaDataType_t type_of(DType dtype) { return float_name(dtype, CUDA_R_32F, CUDA_R_64F, CUDA_R_16BF, CUDA_R_16F); }

/// Something of the left factor, the right factor and the product.
template <typename T>
using Three = std::array<T, 3>;

struct Matrix {
  Matrix transposed() const { return {columns, rows, column_stride, row_stride}; }
  bool is_column_major() const { return (rows == 1 || row_stride == 1) && leading() >= rows && leading() <= kLargest; }
  bool suits() const { return is_column_major() || transposed().is_column_major(); }
  int64_t leading() const { return columns == 1 ? rows : column_stride; }

  static constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();
  int64_t rows, columns, row_stride, column_stride;
};

Matrix matrix_of(const Layout& layout) {
  return {layout.shape.end()[-2], layout.shape.back(), layout.strides.end()[-2], layout.strides.back()};
}

struct Batch {
  int64_t size = 1;
  Three<int64_t> strides = {};
};

/// A product as calls of cuBLASLt, which takes one batch axis. The others are loops on the host.
struct Product {
  explicit Product(const Request& request) {
    const Three<const Layout*> layouts = {request.inputs.data(), &request.inputs[1], &request.output()};
    for (size_t i = 0; i < 3; ++i) matrices[i] = matrix_of(*layouts[i]);
    for (size_t axis = request.output().shape.size() - 2; axis-- > 0;) {
      Batch next{request.output().shape[axis]};
      for (size_t i = 0; i < 3; ++i) next.strides[i] = layouts[i]->shape[axis] > 1 ? layouts[i]->strides[axis] : 0;
      if (next.size > 1 && !join_rows(next) && !join_loop(next)) loops.push_back(next);
    }
    if (const auto longest = std::ranges::max_element(loops, {}, &Batch::size); longest != loops.end()) {
      batch = *longest;
      loops.erase(longest);
    }
    if (matrices[2].is_column_major()) return;
    matrices = {matrices[1].transposed(), matrices[0].transposed(), matrices[2].transposed()};
    std::swap(batch.strides[0], batch.strides[1]);
    for (Batch& loop : loops) std::swap(loop.strides[0], loop.strides[1]);
    std::swap(operands[0], operands[1]);
  }

  // Matrices that share their right factor may be the rows of a taller one.
  bool join_rows(const Batch& next) {
    Three<Matrix> taller = matrices;
    for (const size_t i : {0, 2}) {
      Matrix& matrix = taller[i];
      if (matrix.rows == 1) matrix.row_stride = next.strides[i];
      if (next.strides[1] != 0 || next.strides[i] != matrix.rows * matrix.row_stride) return false;
      matrix.rows *= next.size;
      if (!matrix.suits()) return false;
    }
    matrices = taller;
    return true;
  }

  bool join_loop(const Batch& next) {
    if (loops.empty()) return false;
    const auto continues = [&](int64_t outer, int64_t inner) { return outer == inner * loops.back().size; };
    if (!std::ranges::equal(next.strides, loops.back().strides, continues)) return false;
    loops.back().size *= next.size;
    return true;
  }

  int64_t calls() const {
    int64_t count = 1;
    for (const Batch& loop : loops) count *= loop.size;
    return count;
  }

  Three<Matrix> matrices;
  Three<size_t> operands = {0, 1, 2};
  Batch batch;
  std::vector<Batch> loops;
};

/// What all the products of one stream use.
struct Shared {
  Owned<cublasLtHandle_t, cublasLtDestroy> handle;
  Array workspace;  // Calls on one stream never overlap, so they share it.
  cudaStream_t stream;
  bool allow_tf32;
};

class Call {
 public:
  Call(std::shared_ptr<const Shared> shared, Product product, DType dtype)
      : shared_(std::move(shared)), product_(std::move(product)), dtype_(dtype) {
    const bool rounds = dtype == DType::kFloat32 && shared_->allow_tf32;
    const cublasComputeType_t single = rounds ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    check(cublasLtMatmulDescCreate(operation_.place(), dtype == DType::kFloat64 ? CUBLAS_COMPUTE_64F : single,
                                   type_of(ir::widened(dtype))));
    for (size_t i = 0; i < 3; ++i) {
      Matrix stored = product_.matrices[i];
      if (!stored.is_column_major()) {
        stored = stored.transposed();
        const int32_t transposed = CUBLAS_OP_T;
        check(cublasLtMatmulDescSetAttribute(operation_,
                                             i == 0 ? CUBLASLT_MATMUL_DESC_TRANSA : CUBLASLT_MATMUL_DESC_TRANSB,
                                             &transposed, sizeof(transposed)));
      }
      check(cublasLtMatrixLayoutCreate(layouts_[i].place(), type_of(dtype), stored.rows, stored.columns,
                                       stored.leading()));
      const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
        check(cublasLtMatrixLayoutSetAttribute(layouts_[i], attribute, &value, sizeof(value)));
      };
      set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(product_.batch.size));
      set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, product_.batch.strides[i]);
      steps_[i] = static_cast<uint64_t>(stored.leading() | product_.batch.strides[i]) * size_of(dtype);
    }
    const auto least = static_cast<uint32_t>(size_of(dtype));
    for_any_alignment_ = search({least, least, least});
  }

  bool is_possible() const { return for_any_alignment_.has_value(); }

  void run(std::byte* const* pointers) {
    for (int64_t call = 0; call < product_.calls(); ++call) {
      Three<std::byte*> data;
      for (size_t i = 0; i < 3; ++i) {
        data[i] = pointers[product_.operands[i]];
        int64_t rest = call;
        for (const Batch& loop : product_.loops) {
          data[i] += rest % loop.size * loop.strides[i] * static_cast<int64_t>(size_of(dtype_));
          rest /= loop.size;
        }
      }
      ir::dispatch_float(ir::widened(dtype_), [&]<typename T>(T) { multiply<T>(data); });
    }
  }

 private:
  template <typename T>
  void multiply(const Three<std::byte*>& data) {
    // With a beta of zero, the output is not read.
    const T alpha = 1;
    const T beta = 0;
    check(cublasLtMatmul(shared_->handle, operation_, &alpha, data[0], layouts_[0], data[1], layouts_[1], &beta,
                         data[2], layouts_[2], data[2], layouts_[2], &algorithm_for(data), shared_->workspace.bytes(),
                         kWorkspaceBytes, shared_->stream));
  }

  // A slice may start anywhere, and an algorithm faults on addresses that are less aligned than it was promised.
  const cublasLtMatmulAlgo_t& algorithm_for(const Three<std::byte*>& data) {
    // Telling larger alignments apart would let rounding depend on where the arena lies.
    Three<uint32_t> alignments;
    for (size_t i = 0; i < 3; ++i) {
      const uint64_t bits = reinterpret_cast<uintptr_t>(data[i]) | steps_[i] | kWidestLoad;
      alignments[i] = static_cast<uint32_t>(bits & -bits);
    }
    const auto [entry, is_new] = algorithms_.try_emplace(alignments, *for_any_alignment_);
    if (is_new) entry->second = search(alignments).value_or(entry->second);
    return entry->second;
  }

  std::optional<cublasLtMatmulAlgo_t> search(const Three<uint32_t>& alignments) const {
    Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference;
    check(cublasLtMatmulPreferenceCreate(preference.place()));
    const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check(cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof(value)));
    };
    set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kWorkspaceBytes});
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignments[0]);
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignments[1]);
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignments[2]);
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignments[2]);
    // The other ways to add up the parts of a depth keep their sums in the product's type.
    if (is_narrow(dtype_))
      set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        shared_->handle, operation_, layouts_[0], layouts_[1], layouts_[2], layouts_[2], preference, 1, &best, &found);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return std::nullopt;
    check(status);
    return found > 0 && best.state == CUBLAS_STATUS_SUCCESS ? std::optional(best.algo) : std::nullopt;
  }

  std::shared_ptr<const Shared> shared_;
  Product product_;
  DType dtype_;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation_;
  Three<Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>> layouts_;
  Three<uint64_t> steps_ = {};  // The bits of the distances, in bytes, between columns and between matrices.
  std::optional<cublasLtMatmulAlgo_t> for_any_alignment_;
  std::map<Three<uint32_t>, cublasLtMatmulAlgo_t> algorithms_;
};

void choose_strides(Request& request) {
  for (Layout* layout : {request.inputs.data(), &request.inputs[1], &request.output()}) {
    const bool goes_backwards = std::ranges::any_of(layout->strides, [](int64_t stride) { return stride < 0; });
    if (goes_backwards || !matrix_of(*layout).suits()) layout->strides = dense_strides(layout->shape);
  }
  Request dense = request;
  make_dense(dense);
  if (Product(request).calls() > std::max(kMostCalls, Product(dense).calls())) request = std::move(dense);
}

class Cublas final : public Library {
 public:
  Cublas(GpuStream& stream, bool allow_tf32) {
    check(cublasLtCreate(shared_->handle.place()));
    shared_->workspace = stream.memory().allocate(DType::kBool, {kWorkspaceBytes});
    shared_->stream = stream.handle();
    shared_->allow_tf32 = allow_tf32;
  }

  void add(Launches& launches, Request& request) override {
    const auto is_small = [](const Layout& layout) { return element_count(layout.shape) <= Matrix::kLargest; };
    if (is_float(request.output().dtype) && is_small(request.output()) &&
        std::ranges::all_of(request.inputs, is_small)) {
      choose_strides(request);
      const std::vector<Pointer>& operands = launches.operands();
      if (add_in_pieces(launches, request) || add_call(launches, request, {operands[0], operands[1], operands[2]}))
        return;
      launches.fall_back("cuBLASLt has no algorithm for it");
    } else if (element_count(request.output().shape) >= kFewTerms / request.inputs[0].shape.back()) {
      launches.fall_back(is_float(request.output().dtype) ? "cuBLASLt takes no array of 2^31 elements"
                                                          : "cuBLASLt does not multiply such integers");
    }
    add_plain_product(launches, request);
  }

 private:
  bool add_call(Launches& launches, const Request& request, const Three<Pointer>& operands) const {
    const Product product(request);
    if (product.batch.size <= kMostBatch) return add_call(launches, product, operands);
    Product parts = product;
    Product rest = product;
    parts.batch.size = kMostBatch;
    rest.batch.size %= kMostBatch;
    Batch& loop = parts.loops.emplace_back(product.batch.size / kMostBatch);
    Three<Pointer> later;
    for (size_t i = 0; i < 3; ++i) {
      loop.strides[i] = kMostBatch * product.batch.strides[i];
      later[product.operands[i]] = operands[product.operands[i]] + (loop.size * loop.strides[i]);
    }
    return add_call(launches, parts, operands) && (rest.batch.size == 0 || add_call(launches, rest, later));
  }

  bool add_call(Launches& launches, const Product& product, const Three<Pointer>& operands) const {
    const auto call = std::make_shared<Call>(shared_, product, operands[2].dtype);
    if (!call->is_possible()) return false;
    launches.library([call, operands](std::byte* const* pointers) {
      call->run(std::array{operands[0].in(pointers), operands[1].in(pointers), operands[2].in(pointers)}.data());
    });
    return true;
  }

  // The pieces of the depth are one more batch axis, which a region then sums over in float64.
  bool add_in_pieces(Launches& launches, const Request& request) const {
    const Layout& output = request.output();
    const int64_t depth = request.inputs[0].shape.back();
    if (output.dtype != DType::kFloat32 || depth <= kMostDepth) return false;
    const int64_t count = element_count(output.shape);
    const int64_t factors = element_count(request.inputs[0].shape) + element_count(request.inputs[1].shape);
    const int64_t piece = std::max(kPieceDepth, ceil_divide(depth, std::max<int64_t>(1, factors / count)));
    if (piece >= depth) return false;

    Layout sums{output.dtype, output.shape, {}};
    sums.shape.insert(sums.shape.begin(), ceil_divide(depth, piece));
    sums.strides = dense_strides(sums.shape);
    const Pointer partial = launches.scratch(output.dtype, element_count(sums.shape));
    const auto add_pieces = [&](int64_t first, int64_t pieces, int64_t piece_depth) {
      Request part{.inputs = request.inputs, .outputs = {sums}};
      part.output().shape[0] = pieces;
      Three<Pointer> operands = {launches.operands()[0], launches.operands()[1], partial + (first * count)};
      for (size_t i = 0; i < 2; ++i) {
        Layout& factor = part.inputs[i];
        const size_t axis = factor.shape.size() - 1 - i;
        const int64_t step = piece * factor.strides[axis];
        factor.shape[axis] = piece_depth;
        factor.shape.insert(factor.shape.begin(), pieces);
        factor.strides.insert(factor.strides.begin(), step);
        operands[i] = operands[i] + (first * step);
      }
      return add_call(launches, part, operands);
    };
    if (!add_pieces(0, depth / piece, piece)) return false;
    if (depth % piece != 0 && !add_pieces(depth / piece, 1, depth % piece)) return false;
    Layout total{output.dtype, sums.shape, output.strides};
    total.strides.insert(total.strides.begin(), 0);
    add_region(launches, {sums.shape, {sums}, {}, {{0, kSum, total}}}, {partial, launches.operands()[2]});
    return true;
  }

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace

std::unique_ptr<Library> start_cublas(GpuStream& stream, bool allow_tf32) {
  return std::make_unique<Cublas>(stream, allow_tf32);
}

}  // namespace refluent::kernels::cuda
