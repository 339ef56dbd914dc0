// The GPU's kernels, by the work that they do. Each adds its launches for a request whose operands are dense, unless it
// says otherwise.
#pragma once

#include "kernels/communicator.h"
#include "kernels/cuda/launches.h"

namespace refluent::kernels::cuda {

/// `pointers` are the region's inputs and then its outputs, with any strides. An output may be of another type than its
/// value.
void add_region(Launches& launches, const Region& region, const std::vector<Pointer>& pointers);
void add_fill(Launches& launches, Pointer to, int64_t count, const Array& value);
void add_copy(Launches& launches, const Shape& shape, Pointer from, const Strides& from_strides, Pointer to,
              const Strides& to_strides);
/// A kMatmul with no library, of any strides.
void add_plain_product(Launches& launches, const Request& request);

void add_arg_extreme(Launches& launches, const Request& request);
void add_cumulative(Launches& launches, const Request& request);
void add_sort(Launches& launches, const Request& request);
void add_search_sorted(Launches& launches, const Request& request);
void add_iota(Launches& launches, const Request& request);
void add_random(Launches& launches, const Request& request);
void add_check(Launches& launches, const Request& request);

void add_gather(Launches& launches, const Request& request);
void add_scatter(Launches& launches, const Request& request);
/// kAddAt or kSetAt.
void add_update(Launches& launches, const Request& request);
void add_wrap_index(Launches& launches, const Request& request);
void add_last_occurrence(Launches& launches, const Request& request);
void add_window_arg_max(Launches& launches, const Request& request);
void add_all_reduce(Launches& launches, const Request& request, Communicator& ranks);

void add_cholesky(Launches& launches, const Request& request);
void add_lu(Launches& launches, const Request& request);
/// kSolve or kSolveTriangular.
void add_solve(Launches& launches, const Request& request);
void add_qr(Launches& launches, const Request& request);
void add_eigh(Launches& launches, const Request& request);
void add_svd(Launches& launches, const Request& request);

/// For kFused.
bool has_row_kernel(const ir::Signature& call);
void add_rows(Launches& launches, const Request& request);
/// It takes nearly any strides, and changes the rest to those that it needs.
void add_attention(Launches& launches, Request& request);

/// A library that is started on its first use, and serves one stream. It is given only requests with no empty operand.
class Library {
 public:
  virtual ~Library() = default;
  /// The request's strides are those that the operands have, and become those that they must have.
  virtual void add(Launches& launches, Request& request) = 0;
};

/// For kMatmul.
std::unique_ptr<Library> start_cublas(GpuStream& stream, bool allow_tf32);
/// For the three convolutions.
std::unique_ptr<Library> start_cudnn(GpuStream& stream, bool allow_tf32);

/// The shapes of x, the filter and y in y = conv(x, filter), whichever of the three the request computes.
std::array<Shape, 3> convolution_shapes(const Request& request);
/// A convolution with no library, of any geometry.
void add_plain_convolution(Launches& launches, const Request& request);

void make_dense(Request& request);

/// The product of the sizes of the axes from `begin` up to `end`.
inline int64_t extent(const Shape& shape, int64_t begin, int64_t end) {
  return element_count(Shape(shape.begin() + begin, shape.begin() + end));
}

}  // namespace refluent::kernels::cuda
