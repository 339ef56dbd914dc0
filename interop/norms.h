// The norms of `nn`, for what models allow besides: weights of another float type, or of a shape that only broadcasts.
// A weight or a bias may be left out.
#pragma once

#include "program/variable.h"

namespace refluent::importers {

/// With the given statistics or, if they are left out, with those of `x`.
Variable batch_normalized(const Variable& x, const Variable& weight, const Variable& bias, const Variable& mean,
                          const Variable& variance, double epsilon);
Variable instance_normalized(const Variable& x, const Variable& weight, const Variable& bias, double epsilon);
Variable group_normalized(const Variable& x, int64_t groups, const Variable& weight, const Variable& bias,
                          double epsilon);
/// Over the axes from `first` on.
Variable layer_normalized(const Variable& x, int first, const Variable& weight, const Variable& bias, double epsilon);
Variable rms_normalized(const Variable& x, int first, const Variable& weight, double epsilon);

}  // namespace refluent::importers
