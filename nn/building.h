// The pieces that several layers are built from.
#pragma once

#include <functional>
#include <string>

#include "control_flow/call.h"
#include "graph/ir.h"

namespace refluent::nn::internal {

/// One named op with one result. Any argument but the first may be left out, and `body` then finds it so too.
Variable composite(const std::string& name, const Variables& arguments,
                   const std::function<Variable(const Variables&)>& body);

/// A `cond` with one result, whose branches belong to the current layer and so keep its caller's line.
Variable either(const Variable& flag, const std::function<Variable()>& if_true,
                const std::function<Variable()>& if_false);

/// A bool scalar that is true, except in a test clone.
Variable is_training(const Program& program);

/// A vector, shaped to broadcast along one axis of an array of this rank. Nothing, if it is left out.
Variable along_axis(const Variable& vector, int axis, int rank);

/// A size as a scalar of a float type.
Variable as_float(const Program& program, const Size& size, DType dtype);

/// The product of the sizes of some axes.
Size count_along(const Variable& x, const ir::Integers& axes);

/// The axes from `first` up to but without `end`.
ir::Integers axis_range(int first, int end);

/// Float images that may have come without a batch axis.
struct Images {
  Images(const Variable& x, int spatial_axes);

  /// A result, without its batch axis if the images had none.
  Variable like_input(const Variable& result) const;

  Variable batch;  // [batch, channels, spatial...]
  bool unbatched;
};

/// Where the windows of a convolution or a pooling lie.
struct Window {
  /// How many places a window spans along an axis, for a kernel of this size.
  Size span(int axis, const Size& kernel) const { return ((kernel - 1) * dilations[axis]) + 1; }
  ir::Attributes attributes() const;

  ir::Integers strides, dilations, before, after;
};

}  // namespace refluent::nn::internal
