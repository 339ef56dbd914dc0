// Each NaN carries, in its payload bits, the number of the event that made it. Copies and arithmetic keep those bits,
// so a NaN in a result names its own origin, element by element.
#include "executor/nan_search.h"

#include <fmt/ranges.h>

#include <bit>
#include <cmath>

#include "executor/interpreter.h"
#include "graph/messages.h"
#include "graph/op_table.h"
#include "kernels/communicator.h"
#include "kernels/reference/reference.h"

namespace refluent::execution {
namespace {

using ir::Op;

// The payload is at the top of the fraction, where converting between float32 and float64 keeps it.
constexpr uint32_t kQuietNan = 0x7fc00000;
constexpr uint32_t kLargestTag = 0x3fffff;
constexpr uint32_t kUntagged = 0;
// Later than any event, so that a NaN of this rank's own is blamed first.
constexpr uint32_t kFromOtherRank = kLargestTag;

template <typename T>
uint32_t tag_of(T nan) {
  return std::bit_cast<uint32_t>(static_cast<float>(nan)) & kLargestTag;
}

// Calls `visit(place, element)` on each NaN, which it may change.
template <typename Visit>
void for_each_nan(const Array& array, const Visit& visit) {
  if (!array.valid()) return;
  dispatch(array.dtype(), [&]<typename T>(T) {
    if constexpr (std::is_floating_point_v<T>) {
      const std::span<T> values = array.values<T>();
      for (size_t i = 0; i < values.size(); ++i) {
        if (std::isnan(values[i])) visit(i, values[i]);
      }
    }
  });
}

uint32_t earlier(uint32_t a, uint32_t b) { return a == kUntagged || b == kUntagged ? std::max(a, b) : std::min(a, b); }

uint32_t earliest_tag(const Array& array, uint32_t earliest = kUntagged) {
  for_each_nan(array, [&](size_t, auto nan) { earliest = earlier(earliest, tag_of(nan)); });
  return earliest;
}

std::string describe_range(const Array& array) {
  if (array.size() == 0) return "empty";
  const Array numbers = array.astype(DType::kFloat64);
  double least = NAN;
  double greatest = NAN;
  for (const double number : numbers.values<double>()) {
    least = std::fmin(least, number);
    greatest = std::fmax(greatest, number);
  }
  return fmt::format("from {:.6g} to {:.6g}", least, greatest);
}

std::string describe_event(const Op& op, const Arrays& operands, const ir::Integers& indices) {
  const ir::Source& source = *op.source;
  std::string text = fmt::format("the first NaN comes from {}, in {}", info(op.kind).name, describe(source));
  if (source.forward) text += fmt::format(" (built by {} at {})", source.function, place(source));
  if (!indices.empty()) text += fmt::format(", at loop iteration {}", fmt::join(indices, ", inner iteration "));
  text += '.';
  for (size_t i = 0; i < operands.size(); ++i) {
    text += fmt::format("\n  Input {} is {}: {}, {}.", i, describe(op.inputs[i]), to_string(ir::type_of(operands[i])),
                        describe_range(operands[i]));
  }
  return text;
}

// A recomputation runs a loop in chunks. Each step then works out its index in the loop that the user wrote.
bool is_whole_index(const ir::Value* value) { return value->repeats != nullptr && value->repeats->op == nullptr; }

class Tagger {
 public:
  Array given(const ir::Value* value, const Array& array) {
    if (!has_nan(array)) return array;
    const bool fed = value->op->kind == ir::OpKind::kData;
    const uint32_t tag =
        add_event(fmt::format("the first NaN is in {} {}", fed ? "the feed" : "the scope's value of", describe(value)));
    Array tagged = array.copy();
    for_each_nan(tagged, [&](size_t, auto& nan) { nan = std::bit_cast<float>(kQuietNan | tag); });
    return tagged;
  }

  Arrays evaluate(const Op& op, const Arrays& operands, const ir::Attributes& attributes, const ir::Integers& indices) {
    Arrays results = kernels::reference::evaluate_all(op.kind, operands, attributes);
    for (Array& result : results) result = tagged(op, operands, result, indices);
    return results;
  }

  Array tagged(const Op& op, const Arrays& operands, Array result, const ir::Integers& indices) {
    if (is_whole_index(op.output())) whole_indices_[op.parent] = result.item<int64_t>();
    if (op.kind == ir::OpKind::kAllReduce) communicated = kernels::communicator().size() > 1;
    if (!has_nan(result)) return result;
    result = result.copy();
    if (op.kind == ir::OpKind::kAllReduce) {
      // Another rank's tags number its own events.
      for_each_nan(result, [&]<typename T>(size_t i, T& nan) {
        const T own = operands[0].values<T>()[i];
        nan = std::isnan(own) ? own : std::bit_cast<float>(kQuietNan | kFromOtherRank);
      });
      return result;
    }

    // A function may return a NaN of its own for one that it was given. Such a NaN takes its operand's tag.
    std::vector<uint32_t> inherited(result.size(), kUntagged);
    for (const Array& operand : operands) {
      if (!ir::is_elementwise(op.kind)) {
        const uint32_t tag = inherited.empty() ? kUntagged : earliest_tag(operand, inherited[0]);
        std::ranges::fill(inherited, tag);
        continue;
      }
      const Array whole =
          kernels::reference::evaluate(ir::OpKind::kBroadcastTo, {&operand, 1}, {{"sizes", result.shape()}});
      for_each_nan(whole, [&](size_t i, auto nan) { inherited[i] = earlier(inherited[i], tag_of(nan)); });
    }
    // Of two NaNs that meet, the processor keeps either, but the earlier is the one to blame.
    const bool meets = ir::is_elementwise(op.kind) && op.kind != ir::OpKind::kWhere;
    uint32_t own = kUntagged;
    for_each_nan(result, [&](size_t i, auto& nan) {
      if (tag_of(nan) != kUntagged && op.kind != ir::OpKind::kConstant && !meets) return;
      if (inherited[i] == kUntagged && own == kUntagged)
        own = add_event(describe_event(op, operands, as_written(op, indices)));
      nan = std::bit_cast<float>(kQuietNan | (inherited[i] != kUntagged ? inherited[i] : own));
    });
    return result;
  }

  const std::string& event(uint32_t tag) const { return events_.at(std::min<size_t>(tag, events_.size() - 1)); }

  bool communicated = false;

 private:
  // The indices of the loops around an op, as the user wrote those loops.
  ir::Integers as_written(const Op& op, ir::Integers indices) const {
    auto index = indices.end();
    for (const ir::Block* block = op.parent; block->owner != nullptr; block = block->parent) {
      if (!ir::is_loop(block->owner->kind)) continue;
      --index;
      if (whole_indices_.contains(block)) *index = whole_indices_.at(block);
      if (ir::Loop(*block->owner).chunks) index = indices.erase(index);
    }
    return indices;
  }

  uint32_t add_event(std::string text) {
    if (events_.size() == kLargestTag - 1) text = "a result holds a NaN, after too many masked ones to tell its origin";
    if (events_.size() < kLargestTag) events_.push_back(std::move(text));
    return static_cast<uint32_t>(events_.size() - 1);
  }

  std::unordered_map<const ir::Block*, int64_t> whole_indices_;
  std::vector<std::string> events_ = {
      "a result holds a NaN, but not when the ops run one by one with wider sums. A float32 sum probably overflowed."};
};

uint32_t earliest_tag(const Record& record, uint32_t earliest) {
  earliest = earliest_tag(record.array, earliest);
  if (!record.steps) return earliest;
  for (const Record& step : *record.steps) earliest = earliest_tag(step, earliest);
  return earliest;
}

}  // namespace

bool has_nan(const Array& array) {
  bool found = false;
  for_each_nan(array, [&](size_t, auto) { found = true; });
  return found;
}

void blame_first_nan(Context& context, const ir::Graph& graph, const ir::Values& wanted, const ir::Values& given,
                     const Arrays& arguments) {
  Tagger tagger;
  Arrays tagged;
  for (size_t i = 0; i < given.size(); ++i) tagged.push_back(tagger.given(given[i], arguments[i]));
  const ir::Liveness live(graph, wanted);
  ir::Values watched = wanted;
  walk(*graph.root(), [&](const Op& op) {
    const Op* owner = op.parent->owner;
    if (op.blocks.empty() && is_whole_index(op.output()) && owner != nullptr && live.contains(owner)) {
      watched.push_back(op.output());
    }
  });
  Interpreter interpreter(context, graph, watched, std::bind_front(&Tagger::evaluate, &tagger));
  uint32_t earliest = kUntagged;
  for (const Record& record : interpreter.run(given, tagged)) earliest = earliest_tag(record, earliest);
  if (!tagger.communicated) throw Error(tagger.event(earliest));

  kernels::Communicator& ranks = kernels::communicator();
  const bool is_own = earliest != kUntagged && earliest != kFromOtherRank;
  const std::string cause =
      kernels::first_text(ranks, is_own ? fmt::format("on rank {}, {}", ranks.rank(), tagger.event(earliest)) : "");
  throw Error(cause.empty() ? "a result holds a NaN that no rank made alone. Infinities may have met in all_reduce."
                            : cause);
}

}  // namespace refluent::execution
