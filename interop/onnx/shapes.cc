// Ops that make and rearrange arrays. Axes may be fed, as long as their number is known.
#include "interop/onnx/node.h"

namespace refluent::importers::onnx {
namespace {

Variable vector_of(const Program& program, const Sizes& sizes) {
  Variables scalars;
  for (const Size& size : sizes) scalars.push_back(size.in(program));
  return scalars.empty() ? zeros(program, {0}, DType::kInt64) : stack(scalars);
}

Variable wrapped_axis(const Program& program, const Size& axis, int rank) {
  return ir::emit(ir::OpKind::kWrapIndex, {axis.in(program), Size(rank).in(program)});
}

/// `all`, with `values` in the places that `axes` give. With no axes, they are the first places.
Sizes spread(const Program& program, Sizes all, Sizes axes, const Sizes& values) {
  const int rank = static_cast<int>(all.size());
  if (axes.empty()) axes = as_sizes(axis_range(0, std::ssize(values)));
  require(axes.size() == values.size(), "it needs one value for each of its axes");
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i].known()) {
      all[ir::normalize_axis(*axes[i].known(), rank)] = values[i];
      continue;
    }
    const Variable chosen = wrapped_axis(program, axes[i], rank);
    for (int axis = 0; axis < rank; ++axis)
      all[axis] = where(chosen == axis, to_operand(values[i]), to_operand(all[axis]));
  }
  return all;
}

Variable shape_of(const Node& n) {
  const int64_t rank = n[0].rank();
  const auto bound = [&](int64_t given) { return std::clamp<int64_t>(given < 0 ? given + rank : given, 0, rank); };
  return vector_of(n.program,
                   ops::sizes_along(n[0], axis_range(bound(n.integer("start", 0)), bound(n.integer("end", rank)))));
}

Variable flatten(const Node& n) {
  const int axis = n.integer("axis", 1) == n[0].rank() ? n[0].rank() : n.axis(1);
  return ops::merged(ops::merged(n[0], axis, n[0].rank()), 0, axis);
}

Variable squeezed(const Node& n) {
  const Variable& x = n[0];
  const Sizes axes = n.sizes(1, "axes");
  if (axes.empty()) {  // The rank cannot wait for the run, so a size that is not known is taken not to be 1.
    Variable result = squeeze(x);
    for (const Size& size : result.sizes()) {
      if (!size.known())
        result = check(result, size.scalar() != 1, "Squeeze has no axes, and a size that was not known at import is 1");
    }
    return result;
  }
  if (const std::optional<Integers> known = all_known(axes)) return squeeze(x, *known);
  return without_axes(n.facts, x, axis_flags(n.program, axes, x.rank()), std::ssize(axes));
}

Variable unsqueezed(const Node& n) {
  const Sizes axes = n.sizes(1, "axes");
  if (const std::optional<Integers> known = all_known(axes)) return expand_dims(n[0], *known);
  const Variable added = axis_flags(n.program, axes, n[0].rank() + std::ssize(axes));
  const Variable places = where(added, 0, cumulative_sum(!added));
  return reshape(n[0], n.facts.sizes(take(vector_of(n.program, ops::joined(Sizes{1}, n[0].sizes())), places)));
}

Variable sliced(const Node& n) {
  Variable x = n[0];
  const Sizes axes = n.sizes(3, "axes");
  constexpr int64_t kLast = std::numeric_limits<int64_t>::max();
  const Sizes starts = spread(n.program, Sizes(x.rank(), 0), axes, n.sizes(1, "starts"));
  const Sizes ends = spread(n.program, Sizes(x.rank(), kLast), axes, n.sizes(2, "ends"));
  const Sizes steps = n.given(4) ? spread(n.program, Sizes(x.rank(), 1), axes, n.sizes(4)) : Sizes(x.rank(), 1);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool is_whole = starts[axis].known() == 0 && ends[axis].known() == kLast && steps[axis].known() == 1;
    // Backwards from before the beginning, ONNX takes the first element where NumPy takes none.
    const bool may_lie_before = !(steps[axis].known() > 0) && !(starts[axis].known() >= -1);
    const Size start = may_lie_before ? Size::max(starts[axis], Size(0) - x.size(axis)) : starts[axis];
    if (!is_whole) x = slice(x, axis, {start, ends[axis], steps[axis]});
  }
  return x;
}

Variables parts(const Node& n) {
  const int axis = n.axis(0);
  Sizes sizes = n.sizes(1, "split");
  const int64_t count = std::ssize(n.op.outputs);
  require(count > 0 && n.integer("num_outputs", count) == count, "num_outputs is not the number of outputs");
  if (sizes.empty()) {
    const Size whole = n[0].size(axis);
    sizes.assign(count, (whole + (count - 1)) / count);
    sizes.back() = whole - (sizes[0] * (count - 1));
  }
  return split_by_sizes(n[0], sizes, axis);
}

Variable padded(const Node& n) {
  const Sizes pads = n.sizes(1, "pads");
  const Sizes none(n[0].rank(), 0);
  require(n.given(3) || pads.size() == 2 * none.size(), "it needs two pads for each axis");
  const auto middle = pads.begin() + (std::ssize(pads) / 2);
  const Sizes before = spread(n.program, none, n.sizes(3), {pads.begin(), middle});
  const Sizes after = spread(n.program, none, n.sizes(3), {middle, pads.end()});
  std::vector<PadWidth> widths;
  for (size_t axis = 0; axis < none.size(); ++axis) widths.push_back({before[axis], after[axis]});
  const std::string mode = n.text("mode", "constant");
  if (mode == "reflect") return pad_or_crop(n[0], widths, {.mode = PadMode::kReflect});
  if (mode != "constant") return pad_or_crop(n[0], widths, {.mode = mode == "edge" ? PadMode::kEdge : PadMode::kWrap});
  return pad_or_crop(n[0], widths, {.value = n.given(2) ? Operand(n.scalar(2)) : Operand(n.real("value", 0))});
}

Variable center_crop_pad(const Node& n) {
  const Sizes sizes = spread(n.program, n[0].sizes(), as_sizes(n.integers("axes")), n.sizes(1));
  std::vector<PadWidth> widths;
  for (int axis = 0; axis < n[0].rank(); ++axis) {
    const Size growth = sizes[axis] - n[0].size(axis);
    const Size before = (Size::max(growth, 0) / 2) - (Size::max(Size(0) - growth, 0) / 2);
    widths.push_back({before, growth - before});
  }
  return pad_or_crop(n[0], widths);
}

Variable constant_of_shape(const Node& n) {
  const Array value = n.array("value").valid() ? n.array("value").reshaped({}) : Array::scalar(0.0F);
  return broadcast_to(n.program.constant(value), n.sizes(0));
}

Variable range(const Node& n) {
  const DType wide = is_float(n[0].dtype()) ? DType::kFloat64 : DType::kInt64;
  const Variable step = check(n.scalar(2), n.scalar(2) != 0, "the step of a range cannot be zero");
  const Variable shortfall = cast(n.scalar(0), wide) - cast(n.scalar(1), wide);
  const Variable steps = is_float(wide) ? floor(shortfall / cast(step, wide)) : floor_divide(shortfall, step);
  const Size count = Size::max(n.facts.size(cast(-steps, DType::kInt64)), 0);
  return cast(arange(n.program, count), step.dtype()) * n.scalar(2) + n.scalar(0);
}

Variable depth_to_space(const Node& n) {
  const Variable& x = n[0];
  const Size block = n.integer("blocksize");
  const Size channels = x.size(1) / (block * block);
  const Variable cells =
      n.text("mode", "DCR") == "DCR"
          ? permute_dims(reshape(x, {x.size(0), block, block, channels, x.size(2), x.size(3)}), {0, 3, 4, 1, 5, 2})
          : permute_dims(reshape(x, {x.size(0), channels, block, block, x.size(2), x.size(3)}), {0, 1, 4, 2, 5, 3});
  return ops::merged(ops::merged(cells, 4, 6), 2, 4);
}

Variable space_to_depth(const Node& n) {
  const Variable& x = n[0];
  const Size block = n.integer("blocksize");
  const Variable cells = reshape(x, {x.size(0), x.size(1), x.size(2) / block, block, x.size(3) / block, block});
  const Integers order = n.text("mode", "DCR") == "DCR" ? Integers{0, 3, 5, 1, 2, 4} : Integers{0, 1, 3, 5, 2, 4};
  return ops::merged(permute_dims(cells, order), 1, 4);
}

Variable transposed(const Node& n) {
  Integers reversed = axis_range(0, n[0].rank());
  std::ranges::reverse(reversed);
  return permute_dims(n[0], n.has("perm") ? n.integers("perm") : reversed);
}

constexpr Rule<Node> kRules[] = {
    {"CenterCropPad", "axes", center_crop_pad},
    {"Concat", "axis", [](const Node& n) { return concat(n.inputs, axis_of(n[0], n.integer("axis"))); }},
    {"ConstantOfShape", "value", constant_of_shape},
    {"DepthToSpace", "blocksize mode=DCR|CRD", depth_to_space},
    {"Expand", "", [](const Node& n) { return expanded(n[0], n.facts.sizes(n[1])); }},
    {"EyeLike", "dtype k",
     [](const Node& n) {
       return eye(n.program, n[0].size(0), {n[0].size(1), n.integer("k", 0), n.dtype("dtype", n[0].dtype())});
     }},
    {"Flatten", "axis", flatten},
    {"Pad", "mode=constant|reflect|edge|wrap pads value", padded},
    {"Range", "stash_type", range},
    {"Reshape", "allowzero",
     [](const Node& n) {
       const Sizes sizes = n.facts.sizes(n[1]);
       return n.flag("allowzero") ? reshape(n[0], sizes) : reshape_keeping_zeros(n[0], sizes);
     }},
    {"Shape", "start end", shape_of},
    {"Size", "", [](const Node& n) { return ops::product(n[0].sizes()).in(n.program); }},
    {"Slice", "axes starts ends", sliced},
    {"SpaceToDepth", "blocksize mode=DCR|CRD", space_to_depth},
    {"Split", "axis num_outputs split", parts},
    {"Squeeze", "axes", squeezed},
    {"Tile", "", [](const Node& n) { return tile(n[0], n.facts.sizes(n[1])); }},
    {"Transpose", "perm", transposed},
    {"Trilu", "upper",
     [](const Node& n) { return (n.flag("upper", true) ? triu : tril)(n[0], n.given(1) ? n.size(1) : Size(0)); }},
    {"Unsqueeze", "axes", unsqueezed},
};

}  // namespace

Table shape_rules() { return kRules; }

std::optional<Integers> all_known(const Sizes& sizes) {
  Integers numbers;
  for (const Size& size : sizes) {
    if (!size.known()) return std::nullopt;
    numbers.push_back(*size.known());
  }
  return numbers;
}

Variable axis_flags(const Program& program, const Sizes& axes, int rank) {
  Variable counts = zeros(program, {rank}, DType::kInt64);
  for (const Size& axis : axes)
    counts = counts + cast(arange(program, rank) == wrapped_axis(program, axis, rank), DType::kInt64);
  return check(counts, counts <= 1, "an axis is given twice") == 1;
}

Variable without_axes(Facts& facts, const Variable& x, const Variable& flags, int64_t count) {
  require(count <= x.rank(), "it is given more axes than its input has");
  const Variable kept = ops::sliced(argsort(cast(flags, DType::kInt64)), 0, 0, x.rank() - count);
  return reshape(x, facts.sizes(take(shape(x), kept)));
}

Variable on_axis(const Size& axis, int rank, int count, const std::function<Variable(int)>& build) {
  if (axis.known()) {
    const int known = ir::normalize_axis(*axis.known(), rank);
    require(known < count, "it cannot work along that axis");
    return build(known);
  }
  const Variable wrapped = wrapped_axis(axis.scalar().program(), axis, rank);
  const Variable chosen = check(wrapped, wrapped < count, "it cannot work along that axis");
  const std::function<Variable(int)> from = [&](int first) {
    if (first == count) return build(0);
    return either(chosen == first, [&] { return build(first); }, [&] { return from(first + 1); });
  };
  require(count > 0, "its input has too few axes");
  return count == 1 ? check(build(0), chosen == 0, "it cannot work along that axis") : from(1);
}

}  // namespace refluent::importers::onnx
