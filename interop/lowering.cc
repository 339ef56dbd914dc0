#include "interop/lowering.h"
#include "nn/activations.h"

namespace refluent::importers {

std::shared_ptr<const ir::Source> source_of(const std::string& op, const std::string& label, const std::string& file,
                                            size_t place) {
  return std::make_shared<const ir::Source>(label.empty() ? op : op + " '" + label + "'", file,
                                            static_cast<int>(place + 1));
}

void require(bool condition, const char* reason) {
  if (!condition) refuse(reason);
}

int axis_of(const Variable& x, int64_t axis) { return ir::normalize_axis(axis, x.rank()); }

Sizes as_sizes(const Integers& numbers) { return {numbers.begin(), numbers.end()}; }

Variable as_scalar(const Size& size, const Variable& like) {
  return cast(like.program(), to_operand(size), like.dtype());
}

Variable scaled(const Variable& x, double factor) { return factor == 1 ? x : cast(x * factor, x.dtype()); }

Variable affine(const Variable& x, const Variable& weight, const Variable& bias, std::optional<int> axis) {
  const auto placed = [&](const Variable& vector) { return axis ? along(vector, *axis, x.rank()) : vector; };
  const Variable product = weight.valid() ? x * placed(weight) : x;
  return bias.valid() ? product + placed(bias) : product;
}

Variable swish(const Variable& x, double slope) {
  return slope == 0 ? x * 0.5 : scaled(nn::silu(scaled(x, slope)), 1 / slope);
}

Variable truncating_remainder(const Operand& a, const Operand& b) {
  // The sign is a constant factor, so that the slope at 0 stays 1.
  const Variable sign = cast(where(a < 0, -1, 1), a.variable.dtype());
  return (a * sign) % abs(b.variable) * sign;
}

Variable truncating_divide(const Operand& a, const Operand& b) {
  return is_float(result_type({a, b})) ? a / b : floor_divide(a - truncating_remainder(a, b), b);
}

Size scaled_size(Facts& facts, const Size& size, const Variable& scale) {
  return facts.size(astype(as_scalar(size, scale) * scale, DType::kInt64));
}

Variable reshape_keeping_zeros(const Variable& x, Sizes sizes) {
  for (int axis = 0; axis < std::min<int64_t>(x.rank(), std::ssize(sizes)); ++axis) {
    Size& size = sizes[axis];
    if (size.known() == 0) size = x.size(axis);
    if (size.known()) continue;
    const ir::Op* op = ir::Access::value(size.scalar())->op;
    const bool is_measured = op != nullptr && op->kind == ir::OpKind::kShapeOf;
    if (!is_measured) size = where(size.scalar() == 0, to_operand(x.size(axis)), size.scalar());
  }
  return reshape(x, sizes);
}

Variable expanded(const Variable& x, Sizes sizes) {
  while (std::ssize(sizes) < x.rank()) sizes.insert(sizes.begin(), 1);
  for (int back = 1; back <= x.rank(); ++back)
    sizes.end()[-back] = ops::broadcast_size(sizes.end()[-back], x.size(-back));
  return broadcast_to(x, sizes);
}

Variables split_by_sizes(const Variable& x, const Sizes& sizes, int axis) {
  Size total = 0;
  for (const Size& size : sizes) total = total + size;
  const Variable whole = ops::require_equal(x, total, x.size(axis), "the parts must add up to the size of the axis");
  Variables parts;
  Size start = 0;
  for (const Size& size : sizes) {
    parts.push_back(ops::sliced(whole, axis, start, size));
    start = start + size;
  }
  return parts;
}

Variable pad_or_crop(Variable x, std::vector<PadWidth> widths, const PadOptions& options) {
  require(std::ssize(widths) == x.rank(), "it needs two widths for each axis");
  for (int axis = 0; axis < x.rank(); ++axis) {
    PadWidth& width = widths[axis];
    const Size front = Size::max(Size(0) - width.before, 0);
    const Size back = Size::max(Size(0) - width.after, 0);
    if (front.known() != 0 || back.known() != 0) x = ops::sliced(x, axis, front, x.size(axis) - front - back);
    width = {Size::max(width.before, 0), Size::max(width.after, 0)};
  }
  return x.rank() == 0 ? x : pad(x, widths, options);
}

Variable accumulated(const Variable& x, int axis, bool multiplies, bool exclusive, bool reverse) {
  const CumulativeOptions options{.axis = axis, .dtype = x.dtype(), .include_initial = exclusive};
  Variable result = (multiplies ? cumulative_prod : cumulative_sum)(reverse ? flip(x, axis) : x, options);
  if (exclusive) result = ops::sliced(result, axis, 0, x.size(axis));
  return reverse ? flip(result, axis) : result;
}

Variable flat_places(const Variable& x, const Variable& indices, int first) {
  const Variables coordinates = unstack(ops::to_indices(indices), -1);
  require(!coordinates.empty() && first >= 0 && first + std::ssize(coordinates) <= x.rank(),
          "the last axis of the indices does not fit the rank of the data");
  Variable places;
  for (const Variable& coordinate : coordinates) {
    const Variable size = x.size(first++).in(x.program());
    const Variable wrapped = ir::emit(ir::OpKind::kWrapIndex, {coordinate, size});
    places = places.valid() ? places * size + wrapped : wrapped;
  }
  return places;
}

Variable gather_nd(const Variable& x, const Variable& indices, int batch) {
  const Variable places = flat_places(x, indices, batch);
  return ops::gathered(ops::merged(x, batch, batch + indices.shape().back()), places, batch, batch);
}

}  // namespace refluent::importers
