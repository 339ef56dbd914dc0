#pragma once

#include "program/variable.h"

namespace refluent::nn {

/// x[..., in] times the transpose of weight[out, in], plus a bias[out] if there is one.
Variable linear(const Input& x, const Variable& weight, const Variable& bias = {});

}  // namespace refluent::nn
