// Images are [batch, channels, spatial...], or [channels, spatial...] for one alone. A bias is optional.
#pragma once

#include <string>

#include "nn/per_axis.h"
#include "program/variable.h"

namespace refluent::nn {

/// Zeros at both ends of each spatial axis: so many, or "valid" for none, or "same" for enough to keep the size.
struct Padding : PerAxis<int64_t> {
  using PerAxis::PerAxis;
  Padding(const char* name) : rule(name) {}
  Padding(std::string name) : rule(std::move(name)) {}

  std::optional<std::string> rule;
};

struct ConvOptions {
  PerAxis<int64_t> stride = 1;
  Padding padding = 0;
  PerAxis<int64_t> dilation = 1;
  int64_t groups = 1;
};

/// Cross-correlates x with weight[out, in / groups, spatial...], and adds bias[out].
Variable conv1d(const Input& x, const Variable& weight, const Variable& bias = {}, const ConvOptions& options = {});
Variable conv2d(const Input& x, const Variable& weight, const Variable& bias = {}, const ConvOptions& options = {});
Variable conv3d(const Input& x, const Variable& weight, const Variable& bias = {}, const ConvOptions& options = {});

struct ConvTransposeOptions {
  PerAxis<int64_t> stride = 1;
  /// Cut from both ends of the result.
  PerAxis<int64_t> padding = 0;
  /// Added to the end of the result. It is less than the stride or the dilation.
  PerAxis<int64_t> output_padding = 0;
  int64_t groups = 1;
  PerAxis<int64_t> dilation = 1;
};

/// The transpose of a convolution with weight[in, out / groups, spatial...], plus bias[out].
Variable conv_transpose1d(const Input& x, const Variable& weight, const Variable& bias = {},
                          const ConvTransposeOptions& options = {});
Variable conv_transpose2d(const Input& x, const Variable& weight, const Variable& bias = {},
                          const ConvTransposeOptions& options = {});
Variable conv_transpose3d(const Input& x, const Variable& weight, const Variable& bias = {},
                          const ConvTransposeOptions& options = {});

}  // namespace refluent::nn
