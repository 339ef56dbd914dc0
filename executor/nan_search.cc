// Each NaN carries, in its payload bits, a tag for the event and the element that it began as. Copies and arithmetic
// keep those bits, so a NaN in a result names its own origin. Narrow floats have no room for one, so the search holds
// them as float32.
#include "executor/nan_search.h"

#include <fmt/ranges.h>

#include <bit>
#include <cmath>
#include <ranges>
#include <utility>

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
// After this many tags, all the elements of one event share the tag of its first.
constexpr uint32_t kMostElementTags = 1U << 20U;
// Later than any event, so that a NaN of this rank's own is blamed first.
constexpr uint32_t kFromOtherRank = kLargestTag;

template <typename T>
uint32_t tag_of(T nan) {
  return std::bit_cast<uint32_t>(static_cast<float>(nan)) & kLargestTag;
}

Array with_room_for_tags(const Array& array) { return array.astype(ir::widened(array.dtype())); }

// Rounds the numbers of a float32 array to a narrow type, and leaves the NaNs as they are.
Array rounded_around_tags(const Array& array, DType dtype) {
  const Array rounded = array.astype(dtype).astype(DType::kFloat32);
  const std::span<float> numbers = rounded.values<float>();
  std::ranges::transform(array.values<float>(), numbers, numbers.begin(),
                         [](float exact, float nearest) { return std::isnan(exact) ? exact : nearest; });
  return rounded;
}

// Calls `visit(place, element)` on each NaN, which it may change unless it is narrow.
template <typename Visit>
void for_each_nan(const Array& array, const Visit& visit) {
  if (!array.valid()) return;
  const Array wide = with_room_for_tags(array);
  dispatch(wide.dtype(), [&]<typename T>(T) {
    if constexpr (std::is_floating_point_v<T>) {
      const std::span<T> values = wide.values<T>();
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

// ", at loop iteration 3", or nothing outside loops.
std::string describe_iteration(const ir::Integers& indices) {
  return indices.empty() ? "" : fmt::format(", at loop iteration {}", fmt::join(indices, ", inner iteration "));
}

// "element [1, 2] of ", or nothing for a scalar.
std::string describe_element(const Shape& shape, int64_t place) {
  Shape index = shape;
  for (int64_t& size : std::views::reverse(index)) place /= std::exchange(size, place % size);
  return shape.empty() ? "" : fmt::format("element {} of ", to_string(index));
}

// The last value with a name that a call built, or null.
const ir::Value* named_result(const ir::Graph& graph, const ir::Source* call) {
  const ir::Value* found = nullptr;
  for (const Op& op : graph.ops) {
    if (op.source.get() != call) continue;
    for (const ir::Value* output : op.outputs) found = output->names.empty() ? found : output;
  }
  return found;
}

// An op's output by its own name or, if it has none, by that of the user's call that it is a part of. Empty if that has
// none either.
std::string describe_output(const ir::Graph& graph, const ir::Value* value) {
  if (value->names.empty() && value->repeats != nullptr && !value->repeats->names.empty()) value = value->repeats;
  if (!value->names.empty()) return describe(value);
  const ir::Source& source = *value->op->source;
  const ir::Value* named = named_result(graph, source.forward ? source.forward.get() : &source);
  if (named == nullptr) return "";
  return fmt::format("a {} {}", source.forward ? "step in the gradient through" : "step on the way to",
                     describe(named));
}

// A value that was given NaNs, or an op that made some, at one iteration.
struct Event {
  const ir::Value* value;
  Shape shape;
  // For an op.
  ir::Integers indices = {};
  std::string inputs = {};
};

std::string describe_inputs(const Op& op, const Arrays& operands) {
  std::string text;
  for (size_t i = 0; i < operands.size(); ++i) {
    text +=
        fmt::format("\n  Input {} is {}: {}, {}.", i, describe(op.inputs[i]),
                    to_string(ir::Type{op.inputs[i]->type.dtype, operands[i].shape()}), describe_range(operands[i]));
  }
  return text;
}

std::string describe_event(const ir::Graph& graph, const Event& event, int64_t place) {
  const Op& op = *event.value->op;
  const std::string element = describe_element(event.shape, place);
  if (has(op.kind, ir::Trait::kGiven)) {
    return fmt::format("the first NaN is in {}{} {}.", element,
                       op.kind == ir::OpKind::kData ? "the feed" : "the scope's value of", describe(event.value));
  }
  const ir::Source& source = *op.source;
  std::string text = fmt::format("the first NaN comes from {}, in {}", info(op.kind).name, describe(source));
  if (source.forward) text += fmt::format(" (built by {} at {})", source.function, ir::place(source));
  text += describe_iteration(event.indices) + ".";
  const std::string name = describe_output(graph, event.value);
  if (!name.empty() || !element.empty()) {
    text += fmt::format("\n  It is {}{}: {}.", element, name.empty() ? "the result" : name,
                        to_string(ir::Type{event.value->type.dtype, event.shape}));
  }
  return text + event.inputs;
}

// A recomputation runs a loop in chunks. Each step then works out its index in the loop that the user wrote.
bool is_whole_index(const ir::Value* value) { return value->repeats != nullptr && value->repeats->op == nullptr; }

class Tagger {
 public:
  Tagger(const ir::Graph& graph, const Guards& guards) : graph_(graph), guards_(guards) {}

  Array given(const ir::Value* value, const Array& array) {
    if (!has_nan(array)) return array;
    add_event({value, array.shape()});
    Array tagged = array.copy();
    for_each_nan(tagged, [&](size_t i, auto& nan) { nan = std::bit_cast<float>(kQuietNan | tag_for(i)); });
    if (value->op->kind == ir::OpKind::kData) first_fed = earliest_tag(tagged, first_fed);
    return tagged;
  }

  Arrays evaluate(const Op& op, const Arrays& operands, ir::Attributes attributes, const ir::Integers& indices) {
    if (op.kind == ir::OpKind::kEqual && guards_.contains(op.source.get()) && has_nan(operands[0])) {
      steering = fmt::format("{}\n  It steers {}{}.", describe_origin(earliest_tag(operands[0])), describe(*op.source),
                             describe_iteration(as_written(op, indices)));
    }
    Arrays wide;
    for (const Array& operand : operands) wide.push_back(with_room_for_tags(operand));
    if (attributes.has("dtype")) attributes.set("dtype", to_string(ir::widened(op.output()->type.dtype)));
    Arrays results = kernels::reference::evaluate_all(op.kind, wide, attributes);
    for (const ir::Value* output : op.outputs) {
      Array& result = results[output->index];
      if (is_narrow(output->type.dtype)) result = rounded_around_tags(with_room_for_tags(result), output->type.dtype);
      result = tagged(output, wide, result, indices);
    }
    return results;
  }

  std::string describe_origin(uint32_t tag) const {
    if (tag == kUntagged) {
      return "a result holds a NaN, but not when the ops run one by one with wider sums. A float32 sum probably "
             "overflowed.";
    }
    if (tag >= origins_.size()) return "a result holds a NaN, after too many masked ones to tell its origin.";
    return describe_event(graph_, events_[origins_[tag].event], origins_[tag].place);
  }

  bool communicated = false;
  uint32_t first_fed = kUntagged;
  std::string steering;  // The whole message, once a guard is about to fail.

 private:
  struct Origin {
    size_t event = 0;
    int64_t place = 0;
  };

  Array tagged(const ir::Value* output, const Arrays& operands, Array result, const ir::Integers& indices) {
    const Op& op = *output->op;
    if (is_whole_index(output)) whole_indices_[op.parent] = result.item<int64_t>();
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
    bool is_noted = false;
    for_each_nan(result, [&](size_t i, auto& nan) {
      if (tag_of(nan) != kUntagged && op.kind != ir::OpKind::kConstant && !meets) return;
      if (inherited[i] == kUntagged && !std::exchange(is_noted, true)) {
        add_event({output, result.shape(), as_written(op, indices), describe_inputs(op, operands)});
      }
      nan = std::bit_cast<float>(kQuietNan | (inherited[i] != kUntagged ? inherited[i] : tag_for(i)));
    });
    return result;
  }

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

  bool has_tags_left() const { return origins_.size() < kFromOtherRank - 1; }

  void add_event(Event event) {
    if (has_tags_left()) events_.push_back(std::move(event));
  }

  // For an element of the latest event.
  uint32_t tag_for(size_t place) {
    if (!has_tags_left()) return kFromOtherRank - 1;
    const size_t event = events_.size() - 1;
    if (origins_.size() < kMostElementTags || origins_.back().event != event) {
      origins_.push_back({event, static_cast<int64_t>(place)});
    }
    return static_cast<uint32_t>(origins_.size() - 1);
  }

  const ir::Graph& graph_;
  const Guards& guards_;
  std::unordered_map<const ir::Block*, int64_t> whole_indices_;
  std::vector<Event> events_;
  std::vector<Origin> origins_ = {Origin()};  // By tag.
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

void blame_first_nan(Context& context, const ir::Graph& graph, const Guards& guards, const ir::Values& wanted,
                     const ir::Values& given, const Arrays& arguments) {
  Tagger tagger(graph, guards);
  Arrays tagged;
  for (size_t i = 0; i < given.size(); ++i) tagged.push_back(tagger.given(given[i], with_room_for_tags(arguments[i])));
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
  try {
    for (const Record& record : interpreter.run(given, tagged)) earliest = earliest_tag(record, earliest);
  } catch (const Error&) {
    if (tagger.steering.empty()) throw;
    throw Error(tagger.steering);
  }
  if (earliest == kUntagged) earliest = tagger.first_fed;
  if (!tagger.communicated) throw Error(tagger.describe_origin(earliest));

  kernels::Communicator& ranks = kernels::communicator();
  const bool is_own = earliest != kUntagged && earliest != kFromOtherRank;
  const std::string cause = kernels::first_text(
      ranks, is_own ? fmt::format("on rank {}, {}", ranks.rank(), tagger.describe_origin(earliest)) : "");
  throw Error(cause.empty() ? "a result holds a NaN that no rank made alone. Infinities may have met in all_reduce."
                            : cause);
}

}  // namespace refluent::execution
