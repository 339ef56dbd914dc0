// What the lowering tables of both importers are made of.
#pragma once

#include <functional>
#include <limits>

#include "control_flow/either.h"
#include "interop/attributes.h"
#include "interop/facts.h"
#include "ops/ops.h"
#include "ops/support.h"

namespace refluent::importers {

using ir::refuse;
using ops::axis_range;
using ops::cast;
using ops::to_operand;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// One row of a lowering table.
template <typename Node>
struct Rule {
  constexpr Rule(const char* op, const char* list, Variable (*function)(const Node&))
      : name(op), accepted(list), one(function) {}
  constexpr Rule(const char* op, const char* list, Variables (*function)(const Node&))
      : name(op), accepted(list), several(function) {}

  Variables lower(const Node& node) const { return one != nullptr ? Variables{one(node)} : several(node); }

  const char* name;
  /// What the function takes account of, as `Unsupported::check` reads it. Anything else is refused.
  const char* accepted;
  Variable (*one)(const Node&) = nullptr;
  Variables (*several)(const Node&) = nullptr;
};

/// Makes messages name a foreign op, as in "Conv 'stem' at model.onnx:12", where 12 is its place in its graph.
std::shared_ptr<const ir::Source> source_of(const std::string& op, const std::string& label, const std::string& file,
                                            size_t place);

/// Refuses the op unless `condition` holds.
void require(bool condition, const char* reason);

int axis_of(const Variable& x, int64_t axis);
Sizes as_sizes(const Integers& numbers);
/// A size as a scalar of `like`'s program and type.
Variable as_scalar(const Size& size, const Variable& like);
/// `x * factor`, with no op for a factor of 1.
Variable scaled(const Variable& x, double factor);
/// `x * weight + bias`. Either may be left out. With an `axis`, they are vectors along it.
Variable affine(const Variable& x, const Variable& weight, const Variable& bias,
                std::optional<int> axis = std::nullopt);

/// x * sigmoid(slope * x).
Variable swish(const Variable& x, double slope);

/// Division that rounds integers towards zero, and the remainder that has the sign of the dividend.
Variable truncating_divide(const Operand& a, const Operand& b);
Variable truncating_remainder(const Operand& a, const Operand& b);

/// floor(size * scale).
Size scaled_size(Facts& facts, const Size& size, const Variable& scale);

/// `reshape`, where a size of 0 keeps the size of that axis.
Variable reshape_keeping_zeros(const Variable& x, Sizes sizes);
/// Broadcasts `x` and `sizes` against each other.
Variable expanded(const Variable& x, Sizes sizes);
/// Consecutive parts of an axis.
Variables split_by_sizes(const Variable& x, const Sizes& sizes, int axis);
/// Like `pad`, but a negative width removes elements.
Variable pad_or_crop(Variable x, std::vector<PadWidth> widths, const PadOptions& options = {});
/// A running sum or product.
Variable accumulated(const Variable& x, int axis, bool multiplies, bool exclusive, bool reverse);

/// The row-major places that the vectors along the last axis of `indices` stand for, among axes of `x` from `first` on.
Variable flat_places(const Variable& x, const Variable& indices, int first);
Variable gather_nd(const Variable& x, const Variable& indices, int batch);

}  // namespace refluent::importers
