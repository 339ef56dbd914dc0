#include "passes/counters.h"

#include <algorithm>

namespace refluent::passes {
namespace {

using ir::Value;
using enum ir::OpKind;

// Each is searched for among those before it, and may cost a level of the stack.
constexpr size_t kMostStops = 256;

// The value that this one is a constant more than. Sums wrap around.
std::pair<const Value*, uint64_t> without_constants(const Value* value) {
  uint64_t total = 0;
  for (; value->op != nullptr; value = value->op->inputs[0]) {
    const ir::Op& op = *value->op;
    if (op.kind == kAssign || op.kind == kIdentity || op.kind == kStopGradient) continue;
    const Array* constant = op.kind == kAdd ? ir::constant_of(op.inputs[1]) : nullptr;
    if (constant == nullptr || constant->rank() != 0) break;
    total += constant->item<int64_t>();
  }
  return {value, total};
}

bool follow(const Value* from, Course& course) {
  const auto [value, added] = without_constants(from);
  const auto stop = std::ranges::find(course.stops, value);
  course.moves.insert(course.moves.end(), {static_cast<int64_t>(added), stop - course.stops.begin()});
  if (stop != course.stops.end()) return true;

  const ir::Op* op = value->op;
  if (op == nullptr || op->blocks.empty() || op->kind == kCall || course.stops.size() > kMostStops) return false;
  course.stops.push_back(value);
  course.moves.push_back(op->output()->id);
  const auto place = static_cast<size_t>(value->index);
  if (op->kind == kCond)
    return follow(op->blocks[0]->results[place], course) && follow(op->blocks[1]->results[place], course);
  const ir::Loop loop(*op);
  if (place >= loop.carries || !follow(loop.initial(place), course)) return false;
  course.stops.push_back(loop.carry(place));
  return follow(loop.next(place), course);
}

}  // namespace

std::optional<Course> course_of(const Value* argument, const Value* result) {
  if (argument->type != ir::Type{DType::kInt64, {}} || result->type != argument->type) return std::nullopt;
  Course course{.stops = {argument}};
  return follow(result, course) ? std::optional(std::move(course)) : std::nullopt;
}

}  // namespace refluent::passes
