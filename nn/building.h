// The pieces that several layers are built from.
#pragma once

#include <functional>
#include <string>

#include "control_flow/call.h"
#include "control_flow/either.h"
#include "graph/ir.h"
#include "ops/support.h"

namespace refluent::nn::internal {

/// One named op with one result. Any argument but the first may be left out, and `body` then finds it so too.
Variable composite(const std::string& name, const Variables& arguments,
                   const std::function<Variable(const Variables&)>& body);

/// A bool scalar that is true, except in a test clone.
Variable is_training(const Program& program);

/// A size as a weak scalar of a float type.
Variable as_float(const Program& program, const Size& size, DType dtype);

/// What an error calls so many spatial axes, as in "height, width".
std::string_view spatial_names(int axes);

/// Float images that may have come without a batch axis.
struct Images {
  Images(const Variable& x, int spatial_axes);

  /// A result, without its batch axis if the images had none.
  Variable like_input(const Variable& result) const;

  Variable batch;  // [batch, channels, spatial...]
  bool unbatched;
};

}  // namespace refluent::nn::internal
