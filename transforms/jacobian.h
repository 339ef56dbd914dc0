#pragma once

#include <vector>

#include "program/program.h"

namespace refluent {

enum class Mode : uint8_t {
  /// Forward if that is possible, and the inputs are known to have no more elements than the targets.
  kCheaper,
  kForward,
  kReverse,
};

struct JacobianOptions {
  Mode mode = Mode::kCheaper;
  /// Gives zeros, instead of an error, for an input that no differentiable path leads from.
  bool allow_unused = false;
};

/// Every first derivative, in the shape of `y` followed by that of `x`.
Variable jacobian(const Input& y, const Input& x);

/// For each target, its Jacobian with respect to each input. An input must reach some target, and has zeros for the
/// rest. One sweep gives many rows or columns at once.
std::vector<Variables> jacobians(const Variables& targets, const Variables& inputs, const JacobianOptions& options = {},
                                 Location location = Location::current());

/// Every second derivative, in the shape of `y` followed twice by that of `x`.
Variable hessian(const Input& y, const Input& x);

/// The blocks of the Hessian: [i][j] has the shape of `y`, followed by those of inputs i and j.
std::vector<Variables> hessians(const Input& y, const Variables& inputs);

}  // namespace refluent
