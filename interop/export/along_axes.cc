// Reductions, scans and sorts. ONNX does not say what these make of a NaN, so that is spelled out.
#include <numeric>

#include "interop/export/translation.h"

namespace refluent::exporters {
namespace {

using enum ir::OpKind;

Tensor comparable(const Tensor& x) { return x.dtype == DType::kBool ? cast(x, DType::kInt32) : x; }

Tensor pick(const Tensor& x, const Tensor& places, int64_t axis) {
  return node("GatherElements", {x, places}, {{"axis", axis}});
}

// `which` is "Max" or "Min".
Tensor arg_extremum(const std::string& which, const Tensor& x, int64_t axis) {
  const auto place = [&](const std::string& type, const Tensor& of) {
    return node(type, {comparable(of)}, {{"axis", axis}}, DType::kInt64);
  };
  if (!is_float(x.dtype)) return place("Arg" + which, x);
  return where(reduce("ReduceMax", is_nan(x), {axis}), place("ArgMax", is_nan(x)), place("Arg" + which, x));
}

Tensor extremum(const std::string& which, Tensor x, const ir::Integers& axes) {
  // For the same reason as `maximum` has.
  if (x.dtype == DType::kInt64) {
    for (const int64_t axis : axes) x = pick(x, arg_extremum(which, x, axis), axis);
    return x;
  }
  Tensor best = reduce("Reduce" + which, x, axes);
  if (!is_float(x.dtype)) return best;
  return where(reduce("ReduceMax", is_nan(x), axes), std::numeric_limits<double>::quiet_NaN(), best);
}

Tensor cumulative_product(const Shaped& x, int64_t axis) {
  Writer& writer = *x.writer;
  Shaped row = x;
  row.sizes.erase(row.sizes.begin() + axis);
  const Writer::Loop form{
      x.sizes[axis], writer.omitted(), {expand(Term(1).like(x), row.sizes)}, {row.type()}, {row.type()}};
  const Tensors results = writer.loop(form, [&](const Tensors& given) {
    const Tensor next = given[2] * take(x, given[0], axis);
    return Tensors{given[1], next, next};
  });
  ir::Integers axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::rotate(axes.begin(), axes.begin() + 1, axes.begin() + axis + 1);
  // After no steps, the stack has lost its other sizes.
  return reshape(permute(results[1], axes), x.sizes);
}

Tensor precedes(const Tensor& a, const Tensor& b) {
  return is_float(a.dtype) ? less(a, b) | (is_nan(b) & ~is_nan(a)) : less(a, b);
}

// A bisection of all the values at once. Each one's place lies from `first` to `first + rest`.
Tensor search_sorted(const Shaped& sorted, const Shaped& values, bool right) {
  Writer& writer = *sorted.writer;
  const Tensor& count = sorted.sizes[0];
  const Writer::Loop form{writer.omitted(),
                          less(0, count),
                          {expand(writer.size(0), values.sizes), count},
                          {{DType::kInt64, values.type().shape}, {DType::kInt64, {}}}};
  return writer.loop(form, [&](const Tensors& given) {
    const Tensor &first = given[2], &rest = given[3];
    const Tensor half = (rest + 1) / 2;
    const Tensor entry = take(sorted, first + (half - 1), 0);
    const Tensor lies_beyond = right ? ~precedes(values, entry) : precedes(entry, values);
    return Tensors{less(half, rest), where(lies_beyond, first + half, first), rest - half};
  })[0];
}

}  // namespace

// TopK is stable, so a second sort, by whether each is NaN, keeps the order of the first.
Tensor write_order(const Operation& sort) {
  Writer& writer = sort.writer;
  const int64_t axis = sort.axis();
  // ONNX Runtime divides by the number of lines, so an empty axis across them gains one for the while.
  Shaped x = sort[0];
  std::vector<int> widened;
  for (int across = 0; across < x.rank(); ++across) {
    if (across == axis || x.sizes[across].number > 0) continue;
    static_cast<Tensor&>(x) = pad(x, across, 0, cast(equal(x.sizes[across], 0), DType::kInt64));
    widened.push_back(across);
  }
  const auto order_of = [&](const Tensor& keys) {
    const Tensor numbers = comparable(keys);
    const Attributes attributes = {{"axis", axis}, {"largest", int64_t{sort.op.attributes.flag("descending")}}};
    const Node top{"TopK", {numbers.name, vector_of(writer, {x.sizes[axis]}).name}, {}, attributes};
    return writer.append(top, {numbers.dtype, DType::kInt64})[1];
  };
  Tensor order = order_of(is_float(x.dtype) ? where(is_nan(x), kInfinity, x) : Tensor(x));
  if (is_float(x.dtype)) order = pick(order, order_of(pick(is_nan(x), order, axis)), axis);
  for (const int across : widened) order = slice(order, across, writer.size(0), x.sizes[across]);
  return order;
}

Tensor write_along_axes(const Operation& operation) {
  const ir::Attributes& attributes = operation.op.attributes;
  // clang-format off
  switch (operation.op.kind) {
    case kSum: return reduce("ReduceSum", operation[0], attributes.integers("axes"));
    case kMax: return extremum("Max", operation[0], attributes.integers("axes"));
    case kMin: return extremum("Min", operation[0], attributes.integers("axes"));
    case kArgMax: return arg_extremum("Max", operation[0], operation.axis());
    case kArgMin: return arg_extremum("Min", operation[0], operation.axis());
    case kCumulativeSum: return node("CumSum", {operation[0], operation.writer.size(operation.axis())});
    case kCumulativeProd: return cumulative_product(operation[0], operation.axis());
    case kSort: return pick(operation[0], write_order(operation), operation.axis());
    case kSearchSorted: return search_sorted(operation[0], operation[1], attributes.flag("right"));
    default: return {};
  }
  // clang-format on
}

}  // namespace refluent::exporters
