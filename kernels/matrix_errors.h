// Why a solve or a factorisation fails, in the same words wherever it runs.
#pragma once

#include "base/messages.h"

namespace refluent::kernels {

inline Error singular_matrix(int64_t pivot) {
  return {ErrorKind::kCheck, fmt::format("the matrix is singular: pivot {} is zero.", pivot)};
}

inline Error indefinite_matrix(int64_t order) {
  return {ErrorKind::kCheck,
          fmt::format("the matrix is not positive definite: its leading {0} x {0} block is not.", order)};
}

inline Error matrix_not_finite() { return {ErrorKind::kCheck, "the matrix holds a NaN or an infinity."}; }

inline Error not_converged() { return {ErrorKind::kCheck, "the iteration did not converge."}; }

inline Error in_stack(const Error& error, int64_t member, int64_t members) {
  if (members == 1) return error;
  return {error.kind(),
          fmt::format("{} It is number {} of the {} in the stack, counting from 0.", error.message(), member, members)};
}

}  // namespace refluent::kernels
