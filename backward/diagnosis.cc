#include "backward/diagnosis.h"

#include <fmt/ranges.h>

#include <deque>
#include <set>
#include <unordered_set>

#include "graph/messages.h"
#include "graph/op_table.h"
#include "graph/users.h"

namespace refluent::ir {
namespace {

// Also names the primitive, if the user's call is only built from it.
std::string describe_op(const Op& op) {
  const std::string_view primitive = info(op.kind).name;
  if (!op.blocks.empty() || op.source->function == primitive) return describe(*op.source);
  return fmt::format("{} in {}", primitive, describe(*op.source));
}

const Source* call_of(const Value* value) {
  const Op* op = value->op != nullptr ? value->op : value->block->owner;
  return op != nullptr ? op->source.get() : nullptr;
}

// The user holds only the last value of a call, which may be many ops after `value`.
const Value* result_of_call(const Value* value, const Users& users) {
  const Value* result = value;
  std::unordered_set<const Value*> seen;
  for (std::vector pending = {value}; !pending.empty();) {
    const Value* current = pending.back();
    pending.pop_back();
    if (is_float(current->type.dtype) && current->id > result->id) result = current;
    for (const Users::Use& use : users.of(current)) {
      if (call_of(use.user) == call_of(value) && seen.insert(use.user).second) pending.push_back(use.user);
    }
  }
  return result;
}

// "embedding(token_ids, table) at model.py:15".
std::string describe_call(const Value* result) {
  std::set<std::pair<int, std::string>> operands;
  std::unordered_set<const Value*> seen;
  for (std::vector pending = {result}; !pending.empty();) {
    const Value* current = pending.back();
    pending.pop_back();
    for_each_gradient_source(current, [&](const Value* source, Edge /*edge*/, const Op& /*op*/) {
      if (call_of(source) != call_of(result)) {
        operands.emplace(source->id, name_of(source));
      } else if (seen.insert(source).second) {
        pending.push_back(source);
      }
    });
  }
  std::vector<std::string> names;
  for (const auto& operand : operands) names.push_back(operand.second);
  const Source& call = *result->op->source;
  return fmt::format("{}({}) at {}", call.function, fmt::join(names, ", "), place(call));
}

}  // namespace

Verdict verdict_of(const Paths& paths, const Value* input) {
  if (!is_float(input->type.dtype)) return Verdict::kNotFloat;
  if (paths.obstacle(input) != nullptr) return Verdict::kLost;
  if (paths.has(input, Path::kSmooth) || paths.has(input, Path::kThroughGradient)) return Verdict::kExists;
  if (paths.has(input, Path::kCut)) return Verdict::kCut;
  return paths.has(input, Path::kStopped) ? Verdict::kStopped : Verdict::kUnconnected;
}

const Op* Diagnosis::culprit(const Value* input) const {
  switch (verdict(input)) {
    case Verdict::kLost:
      return paths_.obstacle(input);
    case Verdict::kCut:
      return paths_.witness(input, Path::kCut);
    case Verdict::kStopped:
      return paths_.witness(input, Path::kStopped);
    case Verdict::kUnconnected:
      return paths_.witness(input, Path::kStored);
    default:
      return nullptr;
  }
}

std::string Diagnosis::reason(const Value* input) const {
  const Op* op = culprit(input);
  switch (verdict(input)) {
    case Verdict::kNotFloat:
      return "it is " + refluent::to_string(input->type.dtype);
    case Verdict::kLost:
      if (op->kind == OpKind::kCall) return fmt::format("{} captures a value on its path", describe_op(*op));
      return fmt::format("a path runs through {}, which stores '{}'", describe_op(*op), op->attributes.text("name"));
    case Verdict::kCut:
    case Verdict::kStopped:
      return "every path is cut, one by " + describe_op(*op);
    default:
      if (op == nullptr) return "no path leads from it";
      return fmt::format("its only paths run through a stop_gradient into {}", describe_op(*op));
  }
}

std::string Diagnosis::remedy(const Value* input) const {
  switch (verdict(input)) {
    case Verdict::kNotFloat:
      return nearest_float(input);
    case Verdict::kLost:
      if (culprit(input)->kind == OpKind::kCall) {
        return "A custom gradient covers only its arguments. Pass the value in args, or capture its stop_gradient.";
      }
      return "No gradient passes through state. Use the value itself instead of the parameter, or assign its "
             "stop_gradient.";
    case Verdict::kCut:
      return "That op moves only in jumps, so its derivative is zero wherever it has one.\n  Use a smooth op or a "
             "custom_gradient, freeze the parameter, or pass allow_unused to `gradients` for zeros.";
    case Verdict::kStopped:
      return "Remove the stop_gradient, or pass allow_unused to `gradients` for zeros.";
    default:
      return actual_dependencies();
  }
}

std::string Diagnosis::message(const Value* input) const {
  const std::string targets =
      targets_.size() == 1 ? describe(targets_[0]) : fmt::format("the {} targets", targets_.size());
  const bool located = input->op != nullptr && !input->names.empty() && !input->op->source->file.empty();
  return fmt::format("no gradient of {} with respect to {}{}: {}.\n  {}", targets, describe(input),
                     located ? " (" + place(*input->op->source) + ")" : "", reason(input), remedy(input));
}

std::string Diagnosis::nearest_float(const Value* input) const {
  const Users users(targets_);
  std::unordered_set<const Value*> seen;
  for (std::deque pending = {input}; users.contains(input) && !pending.empty(); pending.pop_front()) {
    const Value* value = pending.front();
    if (is_float(value->type.dtype) && value->op != nullptr) {
      const Value* result = result_of_call(value, users);
      const std::string advice =
          result->block->owner == nullptr
              ? fmt::format("Ask for the gradient with respect to '{}'.", name_of(result))
              : fmt::format(
                    "It lies in a block: compute it before the block, or fetch '{}@GRAD' after append_backward.",
                    name_of(result));
      return fmt::format("'{}' = {} is the first float value on the path.\n  {}", name_of(result),
                         describe_call(result), advice);
    }
    for (const Users::Use& use : users.of(value)) {
      if (seen.insert(use.user).second) pending.push_back(use.user);
    }
  }
  return "Only floats have gradients, and no float value lies between it and the target.";
}

std::string Diagnosis::actual_dependencies() const {
  std::vector<std::string> names;
  const auto note = [&](const Value* value) {
    if (paths_.reaches(value) && (!is_float(value->type.dtype) || verdict(value) != Verdict::kUnconnected)) {
      names.push_back(name_of(value));
    }
  };
  std::ranges::for_each(graph_.inputs, note);
  for (const Parameter& parameter : graph_.parameters) {
    if (!parameter.optimizer_state) note(parameter.initial);
  }
  const bool in_loop = std::ranges::any_of(graph_.open, &OpenBlock::is_loop);
  return (names.empty() ? "The target depends on no input or parameter."
                        : "The target depends on " + quoted_list(names) + ".") +
         (in_loop ? " Inside a loop, paths begin at this step's carries and slices." : "");
}

}  // namespace refluent::ir
