// The updates of a `Selection` that no primitive does. Combining the values of a repeated index takes a loop.
#include "control_flow/block_builder.h"
#include "ops/elementwise.h"
#include "ops/selected_rows.h"

namespace refluent {
namespace {

using Combine = Variable (*)(const Operand&, const Operand&);

/// How often 1 must be doubled to reach `count`.
Size doublings(const Size& count) {
  constexpr int kBits = 63;
  if (const std::optional<int64_t> known = count.known()) {
    int steps = 0;
    while (steps < kBits && int64_t{1} << steps < *known) ++steps;  // NOLINT(*-signed-bitwise)
    return steps;
  }
  const Variable powers = 1 << iota(count.scalar().program(), kBits);
  return reshaped(emit(OpKind::kSum, {cast(powers < count.scalar(), DType::kInt64)}, {{"axes", Integers{0}}}), {});
}

// With the rows in order, each step doubles how many earlier values of its own row each value has taken in. The last of
// a row then has them all, and it is the one that `set` keeps.
Variable combined(const Selection& selection, const Operand& values, Combine combine) {
  SelectedRows selected(selection, values);
  const Variable& x = selection.x;
  const Program program = x.program();
  if (const Size count = selected.rows.size(0); count.known().value_or(2) > 1) {
    const Variables sorted = ir::emit_all(OpKind::kSort, {selected.rows}, {{"axis", 0}});
    const Variable rows = selected.rows = sorted[0];
    const Variable start = gathered(selected.values, sorted[1], 0);
    const Size steps = doublings(count);
    ir::LoopBuilder loop(program);
    const Variable partial = loop.carry(start);
    const Variable distant = iota(program, count) - (1 << loop.index());
    const Variable earlier = maximum(distant, 0);
    const Variable is_same_row = along((distant >= 0) & (gathered(rows, earlier, 0) == rows), 0, start.rank());
    loop.update(partial, where(is_same_row, combine(gathered(partial, earlier, 0), partial), partial));
    selected.values = loop.finish(OpKind::kScan, steps, {}).carries[0];
  }
  selected.values = combine(gathered(selected.base(x), selected.rows, 0), selected.values);
  return selected.updated(x, OpKind::kSetAt, {});
}

}  // namespace

Variable Selection::multiply(const Operand& values) const {
  const Site site("at.multiply", values.location);
  numeric(x.dtype());
  return combined(*this, values, refluent::multiply);
}

Variable Selection::max(const Operand& values) const {
  const Site site("at.max", values.location);
  return combined(*this, values, maximum);
}

Variable Selection::min(const Operand& values) const {
  const Site site("at.min", values.location);
  return combined(*this, values, minimum);
}

}  // namespace refluent
