// Ops that read, write and find elements by position.
#include "control_flow/control_flow.h"
#include "interop/onnx/node.h"

namespace refluent::importers::onnx {
namespace {

using ir::OpKind;

Variable gather_elements(const Node& n) {
  Variable x = n[0];
  const int along = n.axis(0);
  require(n[1].rank() == x.rank(), "the data and the indices must have one rank");
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis != along) x = ops::sliced(x, axis, 0, n[1].size(axis));
  }
  return take_along_axis(x, n[1], along);
}

/// Combines updates[m, ...] with the rows of x[n, ...] that rows[m] gives.
Variable scatter_rows(const Node& n, const Variable& x, const Variable& rows, const Variable& updates) {
  const std::string reduction = n.text("reduction", "none");
  if (reduction == "none") return at(x, {rows}).set(updates);
  if (reduction == "add") return at(x, {rows}).add(updates);
  // Each round applies one update to every row that still has some, and sends it to a spare row past the end.
  const auto combine = reduction == "mul" ? multiply : reduction == "max" ? maximum : minimum;
  const Size count = x.size(0);
  const auto unfinished = [&](const Variables& state) { return any(state[1] < to_operand(count)); };
  const auto round = [&, source = ir::Site::current()](const Variables& state) -> LoopValues {
    const ir::Site site(source);
    const Variable last = ir::emit(n.program, OpKind::kLastOccurrence, {state[1]}, {}, {count + 1});
    const Variable chosen = ops::sliced(last, 0, 0, count);
    const Variable applied = take(last, state[1], 0) == arange(n.program, rows.size(0));
    return {{where(along(chosen >= 0, 0, x.rank()), combine(state[0], take(updates, chosen, 0)), state[0]),
             where(applied, to_operand(count), state[1])}};
  };
  return while_loop(n.program, unfinished, round, {x, rows}).carries[0];
}

/// Updates `x` at the vectors along the last axis of `indices`.
Variable scatter_nd(const Node& n, const Variable& x, const Variable& indices, const Variable& updates) {
  const Variable places = flat_places(x, indices, 0);
  require(updates.rank() >= places.rank(), "the updates have too few axes");
  const Variable rows = ops::merged(x, 0, indices.shape().back());
  return reshape(scatter_rows(n, rows, ops::flattened(places), ops::merged(updates, 0, places.rank())), x.sizes());
}

/// Updates `x` where `indices` says along one axis, and in place along the others.
Variable scatter_along(const Node& n, const Variable& x, const Variable& indices, const Variable& updates, int chosen) {
  Variables coordinates;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Variable positions = along(arange(n.program, updates.size(axis)), axis, x.rank());
    coordinates.push_back(broadcast_to(axis == chosen ? ops::to_indices(indices) : positions, updates.sizes()));
  }
  return scatter_nd(n, x, stack(coordinates, -1), updates);
}

Variable scatter_elements(const Node& n) { return scatter_along(n, n[0], n[1], n[2], n.axis(0)); }

Variable tensor_scatter(const Node& n) {
  const int axis = n.axis(-2);
  const int rank = n[0].rank();
  Variable places = along(arange(n.program, n[1].size(axis)), axis, rank);
  if (n.given(2)) places = places + along(n[2], 0, rank);
  if (n.text("mode", "linear") == "circular") places = places % to_operand(n[0].size(axis));
  return scatter_along(n, n[0], places, n[1], axis);
}

Variable one_hot(const Node& n) {
  const Size depth = n.size(1);
  const Variable ids = cast(n[0], DType::kInt64);
  const Variable hot = expand_dims(where(ids < 0, ids + to_operand(depth), ids), -1) == arange(n.program, depth);
  const Variables values = unstack(reshape(n[2], {2}));
  return moveaxis(where(hot, values[1], values[0]), -1, n.integer("axis", -1));
}

Variable reverse_sequence(const Node& n) {
  const int time = axis_of(n[0], n.integer("time_axis", 0));
  const int batch = axis_of(n[0], n.integer("batch_axis", 1));
  const Variable steps = along(arange(n.program, n[0].size(time)), time, n[0].rank());
  const Variable lengths = along(n[1], batch, n[0].rank());
  return take_along_axis(n[0], where(steps < lengths, lengths - 1 - steps, steps), time);
}

Variable arg_extremum(const Node& n, Variable (*find)(const Input&, const ArgOptions&)) {
  const int axis = n.axis(0);
  const ArgOptions options{axis, n.flag("keepdims", true)};
  if (!n.flag("select_last_index")) return find(n[0], options);
  return to_operand(n[0].size(axis) - 1) - find(flip(n[0], axis), options);
}

// Sorted results are a valid answer to sorted=0 too.
Variables top(const Node& n) {
  const TopK best = top_k(n[0], n.given(1) ? n.size(1) : Size(n.integer("k")), {n.axis(-1), n.flag("largest", true)});
  return {best.values, best.indices};
}

Variables unique(const Node& n) {
  const int axis = n.has("axis") ? n.axis(0) : 0;
  const Variable x = n.has("axis") ? n[0] : ops::flattened(n[0]);
  const Variable rows = ops::merged(ops::moved(x, axis, 0), 1, x.rank());
  const Variable positions = arange(n.program, rows.size(0));
  // Stable sorts by each column, from the last, put the rows in lexicographic order.
  const auto by_column = [source = ir::Site::current()](const Variables& state, const Variables& column) -> LoopValues {
    const ir::Site site(source);
    return {{take(state[0], argsort(take(column[0], state[0])))}};
  };
  const Variable order =
      scan(n.program, by_column, {positions}, {matrix_transpose(rows)}, {.reverse = true}).carries[0];
  const Variable sorted = take(rows, order, 0);
  const Variable starts_group = any(sorted != roll(sorted, {1}, 0), {.axis = 1}) | (positions == 0);
  Variable firsts = take(order, nonzero(starts_group)[0]);
  Variable groups = take(cumulative_sum(starts_group) - 1, argsort(order));
  if (!n.flag("sorted", true)) {
    groups = take(argsort(argsort(firsts)), groups);
    firsts = sort(firsts);
  }
  return {take(x, firsts, axis), firsts, groups, scatter_add(zeros_like(firsts), groups, 1)};
}

/// Boxes by their least and greatest corners, each [..., 2].
struct Boxes {
  Variable low, high;
};

Variable area(const Variable& sides) { return index(sides, {kEllipsis, 0}) * index(sides, {kEllipsis, 1}); }

Variable overlap(const Boxes& a, const Boxes& b) {
  const Variable shared = area(relu(minimum(a.high, b.high) - maximum(a.low, b.low)));
  return where(shared > 0, shared / (area(a.high - a.low) + area(b.high - b.low) - shared), 0);
}

/// Each step picks the best box that is left of every image and class, and drops those that overlap it.
Variable suppress(const Node& n) {
  const Variable& scores = n[1];  // [image, class, box]
  const Variables halves = split(expand_dims(n[0], 1), 2, 3);
  const Boxes boxes = n.flag("center_point_box") ? Boxes{halves[0] - halves[1] / 2, halves[0] + halves[1] / 2}
                                                 : Boxes{minimum(halves[0], halves[1]), maximum(halves[0], halves[1])};
  const Operand most_overlap = n.given(3) ? Operand(n.scalar(3)) : Operand(0);
  const auto step = [&, source = ir::Site::current()](const Variables& left) -> LoopValues {
    const ir::Site site(source);
    const Variable best = argmax(where(left[0], scores, -kInfinity), {2, true});
    const auto corner = [&](const Variable& all) { return take_along_axis(all, expand_dims(best, 3), 2); };
    const Variable apart = overlap(boxes, {corner(boxes.low), corner(boxes.high)}) <= most_overlap;
    return {{reshape(left[0] & apart & (arange(n.program, scores.size(2)) != best), scores.sizes())},
            {where(any(left[0], {2}), squeeze(best, 2), -1)}};
  };
  const Variable candidates = scores > (n.given(4) ? Operand(n.scalar(4)) : Operand(-kInfinity));
  const Size most = n.given(2) ? Size::max(n.size(2), 0) : Size(0);
  const auto any_left = [](const Variables& left) { return any(left[0]); };
  const Variable steps = while_loop(n.program, any_left, step, {candidates}, {most}).outputs[0];
  const Variable picks = moveaxis(reshape(steps, {steps.size(0), scores.size(0), scores.size(1)}), 0, 2);
  const Variables places = nonzero(picks >= 0);
  return stack({places[0], places[1], index(picks, {places[0], places[1], places[2]})}, 1);
}

constexpr Rule<Node> kRules[] = {
    {"ArgMax", "axis keepdims select_last_index", [](const Node& n) { return arg_extremum(n, argmax); }},
    {"ArgMin", "axis keepdims select_last_index", [](const Node& n) { return arg_extremum(n, argmin); }},
    {"Compress", "axis",
     [](const Node& n) {
       return take(n[0], nonzero(n[1]).at(0), n.has("axis") ? std::optional(n.axis(0)) : std::nullopt);
     }},
    {"Gather", "axis", [](const Node& n) { return take(n[0], n[1], n.axis(0)); }},
    {"GatherElements", "axis", gather_elements},
    {"GatherND", "batch_dims",
     [](const Node& n) { return gather_nd(n[0], n[1], axis_of(n[0], n.integer("batch_dims", 0))); }},
    {"NonMaxSuppression", "center_point_box", suppress},
    {"NonZero", "", [](const Node& n) { return stack(nonzero(n[0])); }},
    {"OneHot", "axis", one_hot},
    {"ReverseSequence", "batch_axis time_axis", reverse_sequence},
    {"Scatter", "axis", scatter_elements},
    {"ScatterElements", "axis reduction=none|add|mul|max|min", scatter_elements},
    {"ScatterND", "reduction=none|add|mul|max|min", [](const Node& n) { return scatter_nd(n, n[0], n[1], n[2]); }},
    {"TensorScatter", "axis mode=linear|circular", tensor_scatter},
    {"TopK", "axis k largest sorted", top},
    {"Unique", "axis sorted", unique},
};

}  // namespace

Table indexing_rules() { return kRules; }

}  // namespace refluent::importers::onnx
