#include "graph/calls.h"

#include <algorithm>

#include "graph/messages.h"
#include "graph/type_rules.h"

namespace refluent::ir {
namespace {

// (x){axis}
Types softmax(const Signature& call) {
  if (call.operands.size() != 1) fail("it needs one array");
  rules::require(call.operands[0], rules::Accepts::kFloats);
  const int64_t axis = call.attributes.integer("axis");
  if (axis < 0 || axis >= call.operands[0].rank()) fail("{} has no axis {}", to_string(call.operands[0]), axis);
  return {call.operands[0]};
}

constexpr auto kCalls = std::to_array<CallInfo>({
    {"softmax", "axis", softmax},
});

}  // namespace

std::span<const CallInfo> known_calls() { return kCalls; }

const CallInfo* find_call(std::string_view name) {
  const auto* found = std::ranges::find(kCalls, name, &CallInfo::name);
  return found == kCalls.end() ? nullptr : found;
}

Types rules::fused(const Signature& op) {
  const CallInfo* call = find_call(op.attributes.text("name"));
  if (call == nullptr) fail("no device has a kernel for '{}'", op.attributes.text("name"));
  return call->rule(op);
}

}  // namespace refluent::ir
