#include "numerics/building.h"
#include "numerics/linalg.h"
#include "ops/ops.h"

namespace refluent::linalg {

Variable diagonal(const Input& a, int64_t offset) {
  const Site site("diagonal", a.location);
  const int axis = numerics::matrices(a).rank() - 2;
  const Size rows = a.size(-2);
  const Size columns = a.size(-1);
  constexpr int64_t kBeyondAnyMatrix = int64_t{1} << 62U;
  const Size down = Size::min(std::max<int64_t>(-std::max(offset, -kBeyondAnyMatrix), 0), rows);
  const Size across = Size::min(std::max<int64_t>(offset, 0), columns);
  const Size count = Size::min(rows - down, columns - across);
  const Size start = (down * columns) + across;
  const Variable elements = merged(a, axis, a.rank());
  if (const std::optional<int64_t> width = columns.known()) return sliced(elements, axis, start, count, *width + 1);
  return gathered(elements, (iota(a.program(), count) * (columns.scalar() + 1)) + to_operand(start), axis);
}

Variable trace(const Input& a, int64_t offset, std::optional<DType> dtype) {
  const Site site("trace", a.location);
  return sum(diagonal(a, offset), {.axis = -1, .dtype = dtype});
}

Variable outer(const Input& x1, const Input& x2) {
  const Site site("outer", x1.location);
  if (x1.rank() != 1 || x2.rank() != 1) refuse("it needs two vectors, not " + type_text(x1) + " and " + type_text(x2));
  return as_column(x1) * x2;
}

Variable cross(const Input& x1, const Input& x2, int axis) {
  const Site site("cross", x1.location);
  const auto components = [&](const Variable& x) {
    const int own = ir::normalize_axis(axis, x.rank());
    const std::string message = "it needs vectors of three elements along its axis, not " + type_text(x);
    const Variable last = moved(require_equal(x, x.size(own), 3, message), own, x.rank() - 1);
    return Variables{index(last, {kEllipsis, 0}), index(last, {kEllipsis, 1}), index(last, {kEllipsis, 2})};
  };
  const Variables a = components(x1);
  const Variables b = components(x2);
  const auto minor = [&](size_t i, size_t j) {
    const Variable first = a[i] * b[j];
    return first - (a[j] * b[i]);
  };
  return stack({minor(1, 2), minor(2, 0), minor(0, 1)}, axis);
}

}  // namespace refluent::linalg
