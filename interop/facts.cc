#include "interop/facts.h"

#include <numeric>

#include "base/error.h"
#include "graph/op_table.h"
#include "kernels/reference/reference.h"
#include "ops/elementwise.h"
#include "ops/support.h"

namespace refluent::importers {
namespace {

using ir::OpKind;
using kernels::reference::evaluate;

constexpr int64_t kMostElements = 256;
constexpr int64_t kKnown = -1;

bool is_small(const ir::Type& type) {
  double count = 1;
  for (const int64_t size : type.shape) count *= static_cast<double>(std::max<int64_t>(size, 1));
  return type.is_static() && count <= kMostElements;
}

bool all_known(const Array& origins) { return std::ranges::count(origins.values<int64_t>(), kKnown) == origins.size(); }

Array known_origins(const Shape& shape) {
  Array origins = Array::uninitialized(DType::kInt64, shape);
  std::ranges::fill(origins.values<int64_t>(), kKnown);
  return origins;
}

Array own_origins(const ir::Value* value) {
  Array origins = Array::uninitialized(DType::kInt64, value->type.shape);
  std::iota(origins.values<int64_t>().begin(), origins.values<int64_t>().end(), value->id * kMostElements);
  return origins;
}

bool only_moves_elements(OpKind kind) {
  return has(kind, ir::Trait::kView) || kind == OpKind::kIdentity || kind == OpKind::kConcat;
}

}  // namespace

std::optional<Facts::Elements> Facts::elements_of(const ir::Value* value) const {
  if (const auto found = deduced_.find(value); found != deduced_.end()) return found->second;
  if (!is_small(value->type)) return std::nullopt;
  if (const Array* array = ir::constant_of(value)) return Elements{*array, known_origins(array->shape())};
  return Elements{Array::zeros(value->type.dtype, value->type.shape), own_origins(value)};
}

// An op that moves elements about does the same to their origins, so the reference kernels serve for both.
std::optional<Facts::Elements> Facts::deduce(const ir::Op& op) const {
  const bool needs_a_run =
      has(op.kind, ir::Trait::kGiven) || op.kind == OpKind::kTraining || op.kind == OpKind::kShapeOf;
  if (needs_a_run || !op.blocks.empty() || op.outputs.size() > 1 || !op.size_operands().empty() ||
      !is_small(op.output()->type))
    return std::nullopt;
  std::vector<Array> values;
  std::vector<Array> origins;
  for (const ir::Value* input : op.inputs) {
    const std::optional<Elements> elements = elements_of(input);
    if (!elements) return std::nullopt;
    values.push_back(elements->values);
    origins.push_back(elements->origins);
  }
  const auto with = [&](const Array& result) { return Elements{evaluate(op.kind, values, op.attributes), result}; };
  const Shape& shape = op.output()->type.shape;
  if (std::ranges::all_of(origins, all_known)) return with(known_origins(shape));
  if (op.kind == OpKind::kAsType && is_integer(values[0].dtype()) && is_integer(op.output()->type.dtype)) {
    return with(origins[0]);
  }
  const size_t selector = op.kind == OpKind::kGather ? 1 : 0;
  const bool selects = (op.kind == OpKind::kGather || op.kind == OpKind::kWhere) && all_known(origins[selector]);
  if (selects) origins[selector] = values[selector];
  if (selects || only_moves_elements(op.kind)) return with(evaluate(op.kind, origins, op.attributes));
  if (!ir::is_elementwise(op.kind)) return std::nullopt;

  Array unknown = known_origins(shape);
  for (const Array& operand : origins) unknown = evaluate(OpKind::kMaximum, std::vector{unknown, operand}, {});
  const Array result = own_origins(op.output());
  for (int64_t i = 0; i < result.size(); ++i) {
    if (unknown.values<int64_t>()[i] == kKnown) result.values<int64_t>()[i] = kKnown;
  }
  return with(result);
}

std::optional<Facts::Elements> Facts::current(const Variable& x) {
  const ir::Graph& graph = *ir::Access::graph(program_);
  while (ops_seen_ < graph.ops.size()) {
    const ir::Op& op = graph.ops[ops_seen_++];
    try {
      if (std::optional<Elements> elements = deduce(op)) deduced_[op.output()] = std::move(*elements);
    } catch (const Error&) {
      continue;  // Such as an index out of range: that is for the run to report, if it ever gets there.
    }
  }
  return elements_of(ir::Access::value(x));
}

std::optional<Array> Facts::constant(const Variable& x) {
  if (const Array* array = ir::constant_of(ir::Access::value(x))) return *array;
  const std::optional<Elements> elements = current(x);
  if (!elements || !all_known(elements->origins)) return std::nullopt;
  return elements->values;
}

Variable Facts::folded(const Variable& x) {
  if (ir::constant_of(ir::Access::value(x)) != nullptr) return x;
  const std::optional<Array> array = constant(x);
  return array ? program_.constant(*array) : x;
}

Sizes Facts::sizes(const Variable& x) {
  if (const std::optional<Array> array = constant(x)) {
    const Array numbers = array->astype(DType::kInt64);
    return {numbers.values<int64_t>().begin(), numbers.values<int64_t>().end()};
  }
  const std::optional<Elements> elements = current(x);
  if (!elements) ir::refuse("the length of a list of sizes or axes must be known, but it is " + ops::type_text(x));
  const Array numbers = elements->values.astype(DType::kInt64);
  Sizes sizes;
  for (int64_t i = 0; i < numbers.size(); ++i) {
    const int64_t origin = elements->origins.values<int64_t>()[i];
    if (origin == kKnown) {
      sizes.emplace_back(numbers.values<int64_t>()[i]);
      continue;
    }
    Variable scalar = ir::Access::variable(program_, &ir::Access::graph(program_)->values[origin / kMostElements]);
    if (scalar.rank() > 0)
      scalar = ops::reshaped(ops::sliced(ops::flattened(scalar), 0, origin % kMostElements, 1), {});
    sizes.emplace_back(ops::cast(scalar, DType::kInt64));
  }
  return sizes;
}

Size Facts::size(const Variable& x) { return sizes(x.rank() == 0 ? x : ops::reshaped(x, {}))[0]; }

ir::Integers Facts::integers(const Variable& x, const std::string& what) {
  ir::Integers numbers;
  for (const Size& size : sizes(x)) {
    if (!size.known()) ir::refuse(what + " must not depend on the model's inputs");
    numbers.push_back(*size.known());
  }
  return numbers;
}

}  // namespace refluent::importers
