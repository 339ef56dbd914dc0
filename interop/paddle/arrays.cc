// Ops that make, rearrange and index arrays.
#include <charconv>

#include "interop/paddle/node.h"
#include "nn/embedding.h"

namespace refluent::importers::paddle {
namespace {

Array fill_value(const Node& n) {
  const std::string text = n.text("str_value", "");
  if (text.empty())
    return n.integers("value").size() == 1 ? Array::scalar(n.integer("value")) : Array::scalar(n.real("value", 0));
  const char* end = text.data() + text.size();
  int64_t integer = 0;
  if (const auto read = std::from_chars(text.data(), end, integer); read.ptr == end && read.ec == std::errc())
    return Array::scalar(integer);
  double real = 0;
  require(std::from_chars(text.data(), end, real).ptr == end, "its str_value is not a number");
  return Array::scalar(real);
}

Variable filled(const Node& n, const Sizes& sizes, DType fallback) {
  const DType dtype = n.dtype("dtype", fallback);
  return broadcast_to(
      n.given("ValueTensor") ? cast(reshape(n["ValueTensor"], {}), dtype) : asarray(n.program, fill_value(n), dtype),
      sizes);
}

Variable filled_like_batch(const Node& n) {
  Sizes sizes = as_sizes(n.integers("shape"));
  sizes[ir::normalize_axis(n.integer("output_dim_idx", 0), std::ssize(sizes))] =
      n["Input"].size(axis_of(n["Input"], n.integer("input_dim_idx", 0)));
  return filled(n, sizes, DType::kFloat32);
}

Variable listed_values(const Node& n) {
  for (const char* name : {"values", "fp32_values", "fp64_values", "int32_values", "int64_values", "bool_values"}) {
    if (n.reals(name).empty()) continue;
    const Array array = n.integers(name).empty() ? Array::of(n.reals(name)) : Array::of(n.integers(name));
    return asarray(n.program, array.reshaped(n.integers("shape")), n.dtype("dtype", DType::kFloat32));
  }
  refuse("it lists no values");
}

/// The index that a slicing op's attributes and slots stand for.
std::vector<Index> slices_of(const Node& n, const Sizes& steps) {
  const Integers axes = n.integers("axes");
  const Sizes starts = n.sizes({"StartsTensor", "StartsTensorList"}, "starts");
  const Sizes ends = n.sizes({"EndsTensor", "EndsTensorList"}, "ends");
  require(starts.size() == axes.size() && ends.size() == axes.size() && (steps.empty() || steps.size() == axes.size()),
          "it needs one start and one end for each of its axes");
  const Integers dropped = ops::joined(n.integers("decrease_axis"), n.integers("decrease_axes"));
  std::vector<Index> indices(n["Input"].rank(), Slice{});
  for (size_t i = 0; i < axes.size(); ++i) {
    Slice range{starts[i], ends[i], steps.empty() ? Size(1) : steps[i]};
    if (std::ranges::count(dropped, axes[i]) > 0) {  // x[-1] is written as x[-1:0].
      const Variable start = starts[i].in(n.program);
      range.stop = n.facts.size(where(start == -1, std::numeric_limits<int64_t>::max(), start + 1));
      range.step = 1;
    } else if (!steps.empty()) {  // Going backwards, an end of -1 lies before the first element.
      const Variable end = ends[i].in(n.program);
      range.stop =
          n.facts.size(where((end == -1) & (steps[i].in(n.program) < 0), -std::numeric_limits<int64_t>::max(), end));
    }
    indices[axis_of(n["Input"], axes[i])] = range;
  }
  return indices;
}

Variable sliced(const Node& n) {
  return squeeze(index(n["Input"], slices_of(n, n.sizes({"StridesTensor", "StridesTensorList"}, "strides"))),
                 n.integers("decrease_axis"));
}

Variable set_value(const Node& n) {
  const Variable x = n["Input"];
  const std::vector<Index> indices = slices_of(n, n.sizes({"StepsTensorList"}, "steps"));
  const Variable target = index(x, indices);
  const Sizes sizes = squeeze(target, n.integers("decrease_axes")).sizes();
  Variable value = cast(n.given("ValueTensor") ? n["ValueTensor"] : listed_values(n), x.dtype());
  const int64_t surplus = value.rank() - std::ssize(sizes);
  value = surplus > 0 ? reshape(value, sizes) : broadcast_to(value, sizes);
  return at(x, indices).set(reshape(value, target.sizes()));
}

Variable squeezed(const Node& n) {
  const Variable x = n.x();
  if (n.integers("axes").empty()) return squeeze(x);
  Integers axes = Axes(n.integers("axes")).resolve(x.rank());
  std::erase_if(axes, [&](int64_t axis) { return x.shape()[axis] != 1 && x.shape()[axis] != kUnknown; });
  return squeeze(x, axes);
}

Variable unsqueezed(const Node& n) {
  Variable x = n.x();
  for (const Size& axis : n.sizes({"AxesTensorList", "AxesTensor"}, "axes")) {
    require(axis.known().has_value(), "the axes must not depend on the model's inputs");
    x = expand_dims(x, *axis.known());
  }
  return x;
}

Variable flatten_range(const Node& n) {
  const Variable x = n.x().rank() == 0 ? expand_dims(n.x()) : n.x();
  return ops::merged(x, axis_of(x, n.integer("start_axis", 1)), axis_of(x, n.integer("stop_axis", 1)) + 1);
}

Variable flatten(const Node& n) {
  const int axis = n.integer("axis", 1) == n.x().rank() ? n.x().rank() : n.axis(n.x(), 1);
  return ops::merged(ops::merged(n.x(), axis, n.x().rank()), 0, axis);
}

Variables parts(const Node& n) {
  const int axis = n.axis(n.x(), 0, "AxisTensor");
  Sizes sizes = n.sizes({"SectionsTensorList"}, "sections");
  if (sizes.empty()) return split(n.x(), n.integer("num"), axis);
  Size rest = n.x().size(axis) - 1;
  for (const Size& size : sizes) rest = rest - size;
  for (Size& size : sizes) size = n.facts.size(where(size.in(n.program) == -1, to_operand(rest), to_operand(size)));
  return split_by_sizes(n.x(), sizes, axis);
}

Variables unstacked(const Node& n) {
  const int axis = n.axis(n.x(), 0);
  Sizes sizes = n.x().sizes();
  sizes[axis] = Node::names_in(n.op.outputs, "Y").size() + Node::names_in(n.op.outputs, "Out").size();
  return unstack(reshape(n.x(), sizes), axis);
}

// A size of -1 keeps the axis as it is.
Variable expand(const Node& n) {
  Sizes sizes = n.sizes({"Shape", "expand_shapes_tensor"}, "shape");
  for (Size& size : sizes) size = n.facts.size(abs(size.in(n.program)));
  return expanded(n.x(), sizes);
}

Variable gather(const Node& n) {
  const Variable indices = n["Index"];
  return take(n.x(), indices.rank() == 2 ? squeeze(indices, 1) : indices, n.axis(n.x(), 0, "Axis"));
}

Variable lookup(const Node& n, const Variable& ids) {
  const Variable rows = nn::embedding(ids, n["W"]);
  return n.integer("padding_idx", -1) == -1 ? rows : where(expand_dims(ids, -1) == n.integer("padding_idx"), 0, rows);
}

Variable one_hot(const Node& n) {
  const Sizes depth = n.sizes({"depth_tensor"}, "depth");
  require(depth.size() == 1, "it needs one depth");
  const Variable hot = n.flag("allow_out_of_range") ? expand_dims(n.x(), -1) == arange(n.program, depth[0])
                                                    : nn::one_hot(n.x(), depth[0]);
  return cast(hot, n.dtype("dtype", DType::kFloat32));
}

Variables top(const Node& n) {
  const Size k = n.given("K") ? n.facts.size(n["K"]) : Size(n.integer("k", 1));
  const TopK best = top_k(n.x(), k, {n.axis(n.x(), -1), n.flag("largest", true)});
  return {best.values, best.indices};
}

Variables sorted(const Node& n) {
  const SortOptions options{n.axis(n.x(), -1), n.flag("descending")};
  return {sort(n.x(), options), argsort(n.x(), options)};
}

Variable padded(const Node& n) {
  const Integers pads = n.integers("paddings");
  std::vector<PadWidth> widths;
  for (size_t i = 0; i + 1 < pads.size(); i += 2) widths.push_back({pads[i], pads[i + 1]});
  return pad_or_crop(n.x(), widths, {.value = n.real("pad_value", 0)});
}

#define REFLUENT_VALUES "dtype shape values fp32_values fp64_values int32_values int64_values bool_values"
#define REFLUENT_SLICE "Input StartsTensor StartsTensorList EndsTensor EndsTensorList axes starts ends"

// Besides padding_idx, these say how training stores and updates the table.
constexpr const char* kLookup =
    "Ids W padding_idx is_sparse is_distributed remote_prefetch entry entry_config epmap grad_inplace height_sections "
    "slot table_class table_names trainer_id";

constexpr Rule<Node> kRules[] = {
    {"argsort", "X axis descending stable", sorted},
    {"assign_value", REFLUENT_VALUES, listed_values},
    {"concat", "X AxisTensor axis",
     [](const Node& n) {
       const Variables all = n.list("X");
       require(!all.empty(), "it needs at least one input");
       return concat(all, n.axis(all[0], 0, "AxisTensor"));
     }},
    {"expand", "X ExpandTimes expand_times_tensor expand_times",
     [](const Node& n) { return tile(n.x(), n.sizes({"ExpandTimes", "expand_times_tensor"}, "expand_times")); }},
    {"expand_as_v2", "X Y target_shape",
     [](const Node& n) { return broadcast_to(n.x(), n.given("Y") ? n["Y"].sizes() : n.sizes({}, "target_shape")); }},
    {"expand_v2", "X Shape expand_shapes_tensor shape", expand},
    {"fill_any_like", "X dtype value", [](const Node& n) { return filled(n, n.x().sizes(), n.x().dtype()); }},
    {"fill_constant", "ShapeTensor ShapeTensorList ValueTensor dtype shape str_value value",
     [](const Node& n) { return filled(n, n.sizes({"ShapeTensor", "ShapeTensorList"}, "shape"), DType::kFloat32); }},
    {"fill_constant_batch_size_like", "Input dtype input_dim_idx output_dim_idx shape str_value value",
     filled_like_batch},
    {"fill_zeros_like", "X", [](const Node& n) { return zeros_like(n.x()); }},
    {"flatten2", "X axis", flatten},
    {"flatten_contiguous_range", "X start_axis stop_axis", flatten_range},
    {"flip", "X axis", [](const Node& n) { return flip(n.x(), n.integers("axis")); }},
    {"gather", "X Index Axis axis overwrite", gather},
    {"gather_nd", "X Index", [](const Node& n) { return gather_nd(n.x(), n["Index"], 0); }},
    {"index_select", "X Index dim",
     [](const Node& n) { return take(n.x(), n["Index"], axis_of(n.x(), n.integer("dim", 0))); }},
    {"linspace", "Start Stop Num dtype",
     [](const Node& n) {
       return linspace(n.program, n.number("Start", "", 0), n.number("Stop", "", 0), n.facts.size(n["Num"]),
                       {n.dtype("dtype", DType::kFloat32)});
     }},
    {"lookup_table", kLookup, [](const Node& n) { return lookup(n, squeeze(n["Ids"], -1)); }},
    {"lookup_table_v2", kLookup, [](const Node& n) { return lookup(n, n["Ids"]); }},
    {"masked_select", "X Mask", [](const Node& n) { return index(n.x(), {broadcast_to(n["Mask"], n.x().sizes())}); }},
    {"meshgrid", "X", [](const Node& n) { return meshgrid(n.list("X"), GridIndexing::kMatrix); }},
    {"one_hot_v2", "X depth_tensor allow_out_of_range depth dtype", one_hot},
    {"pad", "X pad_value paddings", padded},
    {"range", "Start End Step",
     [](const Node& n) {
       return arange(n.program, n.number("Start", "", 0), n.number("End", "", 0),
                     {n.number("Step", "", 1), n["Start"].dtype()});
     }},
    {"reshape2", "X Shape ShapeTensor shape",
     [](const Node& n) { return reshape_keeping_zeros(n.x(), n.sizes({"ShapeTensor", "Shape"}, "shape")); }},
    {"roll", "X ShiftsTensor axis shifts",
     [](const Node& n) {
       return roll(n.x(), n.sizes({"ShiftsTensor"}, "shifts"),
                   n.integers("axis").empty() ? Axes() : Axes(n.integers("axis")));
     }},
    {"set_value", REFLUENT_SLICE " ValueTensor StepsTensorList steps decrease_axes none_axes= " REFLUENT_VALUES,
     set_value},
    {"shape", "Input", [](const Node& n) { return cast(shape(n["Input"]), DType::kInt32); }},
    {"size", "Input", [](const Node& n) { return ops::product(n["Input"].sizes()).in(n.program); }},
    {"slice", REFLUENT_SLICE " decrease_axis", sliced},
    {"split", "X AxisTensor SectionsTensorList axis num sections", parts},
    {"squeeze2", "X axes", squeezed},
    {"stack", "X axis", [](const Node& n) { return stack(n.list("X"), static_cast<int>(n.integer("axis", 0))); }},
    {"strided_slice", REFLUENT_SLICE " StridesTensor StridesTensorList strides decrease_axis", sliced},
    {"take_along_axis", "Input Index Axis",
     [](const Node& n) { return take_along_axis(n["Input"], n["Index"], axis_of(n["Input"], n.integer("Axis"))); }},
    {"tile", "X RepeatTimes repeat_times_tensor repeat_times",
     [](const Node& n) { return tile(n.x(), n.sizes({"RepeatTimes", "repeat_times_tensor"}, "repeat_times")); }},
    {"top_k", "X K k", top},
    {"top_k_v2", "X K axis k largest sorted", top},
    {"transpose2", "X axis data_format", [](const Node& n) { return permute_dims(n.x(), n.integers("axis")); }},
    {"tril_triu", "X diagonal lower",
     [](const Node& n) { return (n.flag("lower") ? tril : triu)(n.x(), n.integer("diagonal", 0)); }},
    {"unbind", "X axis", unstacked},
    {"unsqueeze2", "X AxesTensor AxesTensorList axes", unsqueezed},
    {"unstack", "X axis num", unstacked},
    {"where_index", "Condition", [](const Node& n) { return stack(nonzero(n["Condition"]), 1); }},
};

#undef REFLUENT_SLICE
#undef REFLUENT_VALUES

}  // namespace

Table array_rules() { return kRules; }

}  // namespace refluent::importers::paddle
