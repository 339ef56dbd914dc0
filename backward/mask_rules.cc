#include "backward/mask_rules.h"

#include <algorithm>
#include <optional>

#include "backward/masks.h"
#include "graph/op_table.h"
#include "ops/ops.h"
#include "ops/support.h"

namespace refluent::ir {
namespace {

using enum OpKind;

// The op that chose a gather's indices by comparing, as for pooling and top_k, or null.
const Op* comparison_behind(const Op& gather) {
  const Op* op = gather.inputs[1]->op;
  while (op != nullptr && has(op->kind, Trait::kMarker | Trait::kView)) op = op->inputs[0]->op;
  if (op == nullptr) return nullptr;
  const int64_t axis = gather.attributes.integer("axis");
  if (gather.attributes.integer("batch") != axis || gather.inputs[0]->type.rank() != axis + 1) return nullptr;
  if (op->kind == kWindowArgMax) return op->output() == gather.inputs[1] && axis == 2 ? op : nullptr;
  const bool ranks = op->kind == kArgMax || op->kind == kArgMin || op->kind == kSort;
  return ranks && gather.inputs[1]->type.rank() == axis + 1 ? op : nullptr;
}

bool compares(const Op& op) {
  return op.kind == kRelu || op.kind == kMaximum || op.kind == kMinimum || op.kind == kMax || op.kind == kMin ||
         (op.kind == kGather && comparison_behind(op) != nullptr);
}

bool is_in_loop(const Vjp& v) { return std::ranges::any_of(Access::graph(v.x)->open, &OpenBlock::is_loop); }

// An op that moves or adds up elements takes counts to counts by its own rule. They need their true sizes along `axes`.
Variable through_rule(const Vjp& v, size_t operand, const Variable& mask, const Integers& axes) {
  Vjp of_counts = v;
  of_counts.grad = spread_along(mask, v.grad, axes);
  of_counts.only = operand;
  return find_rule(v.op.kind)(of_counts)[operand];
}

// A loop adds up a step's masks in place only if they have the whole shape, as its gradients do.
Variable through_indexing(const Vjp& v, size_t operand, const Variable& mask, const Integers& axes) {
  return through_rule(v, operand, mask, is_in_loop(v) ? axis_range(0, v.grad.rank()) : axes);
}

// The mask of one of a few pieces is a constant, so that `mask_union` can see when together they leave nothing out.
Variable through_slice(const Vjp& v, const Variable& mask) {
  constexpr int64_t kMostPieces = 16;
  constexpr int64_t kLongestConstant = 1 << 14;
  if (!v.op.size_operands().empty()) return through_indexing(v, 0, mask, {v.axis()});
  const int64_t size = v.x.shape()[v.axis()];
  const Integers& range = v.op.attributes.integers("sizes");
  if (mask.valid() || size == kUnknown || size > std::min(kLongestConstant, range[1] * kMostPieces)) {
    return through_rule(v, 0, mask, {v.axis()});
  }
  Shape shape(v.x.rank() - v.axis(), 1);
  shape[0] = size;
  const Array flags = Array::zeros(DType::kBool, shape);
  const int64_t step = v.op.attributes.integer("step");
  for (int64_t i = 0; i < range[1]; ++i) flags.values<bool>()[range[0] + (i * step)] = true;
  return v.x.program().constant(flags);
}

// Adding and removing axes of size 1 keeps a small mask small.
Variable through_reshape(const Vjp& v, const Variable& mask) {
  const auto long_axes = [](const Variable& x) {
    Integers axes = axis_range(0, x.rank());
    std::erase_if(axes, [&](int64_t axis) { return x.shape()[axis] == 1; });
    return axes;
  };
  const Integers from = long_axes(v.grad);
  const Integers to = long_axes(v.x);
  const auto is_same = [&](int64_t a, int64_t b) { return v.grad.shape()[a] == v.x.shape()[b]; };
  if (std::ranges::count(v.x.shape(), kUnknown) > 1 || !std::ranges::equal(from, to, is_same)) {
    return reshaped(spread_over(mask, v.grad), v.x.sizes());
  }
  Sizes sizes(v.x.rank(), 1);
  for (size_t i = 0; i < to.size(); ++i) {
    if (varies_along(mask, static_cast<int>(from[i]), v.grad.rank())) sizes[to[i]] = v.x.size(static_cast<int>(to[i]));
  }
  return reshaped(spread_along(mask, v.grad, {}), sizes);
}

// Equal elements could have come in any order, so each has a say if one of them does.
Variable shared_among_equals(const Vjp& v, const Variable& mask) {
  const int last = v.x.rank() - 1;
  const Variable sorted = moved(v.output, v.axis(), last);
  const Size count = sorted.size(last);
  const Variable previous = gathered(sorted, maximum(iota(v.x.program(), count) - 1, 0), last);
  const Variable starts_run = (sorted != previous) & (iota(v.x.program(), count) > 0);
  const Variable runs = emit(kCumulativeSum, {astype(starts_run, DType::kInt64)}, {{"axis", last}});
  const Variable by_run = emit(v.x.program(), kScatterAdd, {moved(spread_over(mask, v.grad), v.axis(), last), runs},
                               {{"axis", last}, {"batch", last}}, {count});
  return moved(gathered(by_run, runs, last, last), last, v.axis());
}

// The elements that equal the last one that a gather picked from their row.
Variable tied_in_rows(const Vjp& v, const Variable& mask) {
  const int last = v.x.rank() - 1;
  const Size count = v.output.size(last);
  const auto final_pick = [&](const Variable& x) {
    return expand_dims(sliced(x, last, Size::max(count - 1, 0), Size::min(count, 1)), last);
  };
  const Variable picked_counts = as_flags(final_pick(spread_over(mask, v.grad)));
  const Variable ties = (expand_dims(v.x, last + 1) == final_pick(v.output)) & picked_counts;
  return sum(as_counts(ties), {.axis = last + 1});
}

// The elements that equal the maximum of a window that they lie in.
Variable tied_in_windows(const Vjp& v, const Variable& mask, const Op& pooling) {
  const Program program = v.x.program();
  const Variable images = Access::variable(program, pooling.inputs[0]);
  const int axes = images.rank() - 2;
  const auto along = [&](const Variable& vector, int axis) {
    Sizes sizes(axes + 1, 1);
    sizes[axis] = vector.size(0);
    return reshaped(vector, sizes);
  };
  // Each window's members lie along one more axis.
  const Integers& extent = pooling.attributes.integers("extent");
  Size stride = product(Sizes(extent.begin(), extent.end()));
  const Variable members = along(iota(program, stride), axes);
  Variable places = scalar(program, 0, DType::kInt64);
  Variable inside;
  for (int axis = 0; axis < axes; ++axis) {
    const auto of_window = [&](const char* name) { return pooling.attributes.integers(name)[axis]; };
    stride = stride / extent[axis];
    const Variable offsets = floor_divide(members, to_operand(stride)) % extent[axis] * of_window("dilations");
    const Variable starts = along(iota(program, v.output.size(2 + axis)), axis) * of_window("strides");
    const Variable place = starts + offsets - of_window("padding");
    const Operand size = to_operand(images.size(2 + axis));
    inside = mask_intersection(inside, (place >= 0) & (place < size));
    places = (places * size) + place;
  }
  places = where(inside, places, 0);
  const Variable counted = as_flags(expand_dims(spread_along(mask, v.grad, {}), -1));
  const Variable ties = (gathered(v.x, places, 2) == expand_dims(v.output, -1)) & inside & counted;
  return emit(program, kScatterAdd, {as_counts(ties), places}, {{"axis", 2}, {"batch", 0}}, {v.x.size(2)});
}

Variable through_gather(const Vjp& v, const Variable& mask) {
  const int64_t batch = v.op.attributes.integer("batch");
  const Integers indexed = joined(axis_range(0, batch), axis_range(v.axis(), v.axis() + v.input(1).rank() - batch));
  Variable picked = through_indexing(v, 0, mask, indexed);
  const Op* comparison = comparison_behind(v.op);
  if (comparison == nullptr || v.activity.hazard(v.op.inputs[0]) != Hazard::kAnywhere) return picked;
  return mask_union(picked,
                    comparison->kind == kWindowArgMax ? tied_in_windows(v, mask, *comparison) : tied_in_rows(v, mask));
}

Variable mask_of(const Vjp& v, size_t operand, const Variable& mask) {
  const auto batch_and_axis = [&] { return joined(axis_range(0, v.op.attributes.integer("batch")), {v.axis()}); };
  switch (v.op.kind) {
    case kSum:
    case kReduceTo:
      return mask;
    case kMax:
    case kMin:
      return mask_intersection(mask, (v.x == v.output) | isnan(v.x));
    case kReshape:
      return through_reshape(v, mask);
    case kPermute:
      return through_rule(v, operand, mask, {});
    case kSlice:
      return through_slice(v, mask);
    case kUnslice:
    case kConcat:
    case kCumulativeSum:
      return varies_along(mask, v.axis(), v.grad.rank()) ? through_rule(v, operand, mask, {v.axis()}) : mask;
    case kCumulativeProd:
      if (!varies_along(mask, v.axis(), v.grad.rank())) return mask;
      return flip(cumulative_sum(flip(spread_along(mask, v.grad, {}), v.axis()), {.axis = v.axis()}), v.axis());
    case kSort:
      return through_rule(v, operand, shared_among_equals(v, mask), {});
    case kGather:
      return through_gather(v, mask);
    case kScatterAdd:
      return through_rule(v, operand, mask, batch_and_axis());
    case kAddAt:
      return operand == 0 ? mask : through_rule(v, operand, mask, batch_and_axis());
    case kSetAt:
      return through_indexing(v, operand, mask, {0});
    default:
      return {};
  }
}

std::optional<Cotangent::Rows> rows_of(const Vjp& v, const Cotangent& given) {
  const int rank = v.x.rank();
  if (v.op.kind == kGather && v.input(1).rank() == v.op.attributes.integer("batch")) {
    if (!given.masked()) return Cotangent::Rows{v.axis() - rank, {}};
    const Variable flags = broadcast_to(as_flags(given.mask), mask_sizes(given.mask, v.grad));
    return Cotangent::Rows{v.axis() - rank, expand_dims(flags, v.axis())};
  }
  if (v.op.kind != kPermute || !given.rows) return std::nullopt;
  const int axis = static_cast<int>(v.op.attributes.integers("axes")[rank + given.rows->axis]);
  return Cotangent::Rows{axis - rank, given.rows->mask.valid() ? mask_of(v, 0, given.rows->mask) : Variable()};
}

}  // namespace

bool drops_elements(const Op& op) {
  if (op.kind == kSlice) {
    const auto axis = op.attributes.integer("axis");
    const int64_t count = op.output()->type.shape[axis];
    return count == kUnknown || count != op.inputs[0]->type.shape[axis];
  }
  return op.kind == kWhere || op.kind == kGather || op.kind == kSetAt || compares(op);
}

Hazard least_hazard_to_mask(const Op& op) { return compares(op) ? Hazard::kAnywhere : Hazard::kWithNan; }

Variable unbeaten(const Vjp& v, size_t operand) {
  if (!compares(v.op) || v.activity.hazard(v.op.inputs[operand]) != Hazard::kAnywhere) return {};
  if (v.op.kind == kRelu) return logical_not(v.x < 0);
  const Variable own = v.input(operand);
  const Variable other = v.input(1 - operand);
  return logical_not(v.op.kind == kMaximum ? own < other : other < own);
}

bool needs_mask(const Vjp& v, size_t operand, const Cotangent& given) {
  if (!passes_masks(v.op)) return false;
  // This op's own slopes need the mask, whatever lies behind it.
  if (v.op.kind == kCumulativeProd) return given.masks_elements();
  const Hazard hazard = v.activity.hazard(v.op.inputs[operand]);
  if (hazard == Hazard::kNone) return false;
  if (given.masks_elements()) return true;
  if (v.op.kind == kSetAt && operand == 1) return v.input(2).shape()[0] != 1;
  return drops_elements(v.op) && hazard >= least_hazard_to_mask(v.op);
}

Cotangent with_masks(const Vjp& v, size_t operand, const Cotangent& given, const Variable& gradient) {
  if (v.op.kind == kBroadcastTo) return given.summed_to(gradient);
  Cotangent result = already_masked(gradient, given.scalar_mask(), mask_of(v, operand, given.mask));
  if (result.masks_elements()) result.rows = rows_of(v, given);
  return result;
}

}  // namespace refluent::ir
