#include "executor/records.h"

#include <algorithm>

#include "executor/dynamic_loop.h"
#include "graph/op_table.h"
#include "kernels/reference/reference.h"

namespace refluent::execution {
namespace {

using ir::Op;
using ir::Value;
using enum ir::OpKind;

Record sum(const Record& a, const Record& b) {
  if (a.array.valid() && b.array.valid()) return {kernels::reference::evaluate(kAdd, Arrays{a.array, b.array}, {})};
  if (!a.steps || !b.steps) return a.array.valid() || a.steps ? a : b;
  Record total = a;
  total.steps->resize(std::max(a.steps->size(), b.steps->size()));
  for (size_t i = 0; i < b.steps->size(); ++i) (*total.steps)[i] = sum((*total.steps)[i], (*b.steps)[i]);
  return total;
}

// `empty` is what a loop of no steps gives at this level.
Fetched collapse(Context& context, const Record& record, const ir::Type& empty) {
  if (!record.steps) return record.array;
  if (record.steps->empty()) return Array::zeros(empty.dtype, empty.shape);
  Fetched fetched;
  const ir::Type inner{empty.dtype, {empty.shape.begin() + 1, empty.shape.end()}};
  for (const Record& step : *record.steps) fetched.steps.push_back(collapse(context, step, inner));
  const auto is_alike = [&](const Fetched& step) { return step.valid() && step.shape() == fetched.steps[0].shape(); };
  if (std::ranges::all_of(fetched.steps, is_alike)) return stack(context, {fetched.steps.begin(), fetched.steps.end()});
  return fetched;
}

// What lies within `depth` loops, at the step whose row-major place among theirs is `place`.
Record unstack(const StackedRecord& record, size_t depth, int64_t place) {
  const Array& flags = record.presence[depth];
  if (flags.valid() && !flags.values<bool>()[place]) return {};
  const Array& array = record.array;
  const Shape shape(array.shape().begin() + static_cast<ptrdiff_t>(depth), array.shape().end());
  if (depth + 1 == record.presence.size()) {
    std::byte* elements = array.bytes() + (place * element_count(shape) * size_of(array.dtype()));
    return {Array(array.dtype(), shape, elements, std::make_shared<Array>(array))};
  }
  std::vector<Record> steps;
  for (int64_t i = 0; i < shape[0]; ++i) steps.push_back(unstack(record, depth + 1, (place * shape[0]) + i));
  return {.steps = std::move(steps)};
}

// Whether it has elements, all of which the run computed.
bool is_whole(const StackedRecord& record) {
  return record.array.size() > 0 && std::ranges::all_of(record.presence, [](const Array& flags) {
           return !flags.valid() || std::ranges::count(flags.values<bool>(), false) == 0;
         });
}

}  // namespace

Fetched assemble(Context& context, std::span<const Record> records, const Value* first_part) {
  Record total;
  for (const Record& record : records) total = sum(total, record);
  ir::Type empty = first_part->type;
  std::ranges::replace(empty.shape, kUnknown, 0);
  for (const Op* owner = first_part->block->owner; owner != nullptr; owner = owner->parent->owner) {
    if (ir::is_loop(owner->kind)) empty.shape.insert(empty.shape.begin(), 0);
  }
  return collapse(context, total, empty);
}

Fetched assemble(Context& context, std::span<const StackedRecord> records, const Value* first_part) {
  const auto is_alike = [&](const StackedRecord& record) {
    return is_whole(record) && record.array.shape() == records[0].array.shape();
  };
  if (!std::ranges::all_of(records, is_alike)) {
    std::vector<Record> unstacked;
    for (const StackedRecord& record : records) unstacked.push_back(unstack(record, 0, 0));
    return assemble(context, unstacked, first_part);
  }
  if (records.size() == 1) return records[0].array;
  const DType dtype = records[0].array.dtype();
  const Array total = records[0].array.astype(ir::widened(dtype)).copy();
  ir::dispatch_float(total.dtype(), [&]<typename T>(T) {
    const std::span<T> sums = total.values<T>();
    for (const StackedRecord& part : records.subspan(1)) {
      const Array terms = part.array.astype(total.dtype());
      std::ranges::transform(sums, terms.values<T>(), sums.begin(), std::plus<T>());
    }
  });
  return total.astype(dtype);
}

}  // namespace refluent::execution
