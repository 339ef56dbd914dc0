#include "graph/calls.h"

#include <algorithm>

#include "graph/messages.h"
#include "graph/type_rules.h"

namespace refluent::ir {
namespace {

// The operands must be so many, and floats of one type. The first `alike` have one shape.
void require_operands(const Signature& call, size_t count, size_t alike) {
  if (call.operands.size() != count) fail("it needs {} arrays, not {}", count, call.operands.size());
  const Type& first = call.operands[0];
  rules::require(first, rules::Accepts::kFloats);
  for (size_t i = 1; i < count; ++i) {
    rules::require_same_dtype(first, call.operands[i]);
    if (i < alike && call.operands[i] != first)
      fail("{} is not like {}", to_string(call.operands[i]), to_string(first));
  }
}

template <size_t kOperands>
Types along_axis(const Signature& call) {
  require_operands(call, kOperands, kOperands);
  const int64_t axis = call.attributes.integer("axis");
  if (axis < 0 || axis >= call.operands[0].rank()) fail("{} has no axis {}", to_string(call.operands[0]), axis);
  return {call.operands[0]};
}

// Arrays of one shape, and then weights of the shape of its last axes. Gives an array, and the weights' gradients.
template <size_t kArrays, size_t kWeights, size_t kGradients>
Types norm(const Signature& call) {
  require_operands(call, kArrays + kWeights, kArrays);
  const Type& x = call.operands[0];
  const Type& last = call.operands.back();
  for (const Type& weight : call.operands.subspan(kArrays)) {
    if (weight != last || weight.rank() > x.rank() ||
        !std::equal(weight.shape.rbegin(), weight.shape.rend(), x.shape.rbegin()))
      fail("the weight {} does not fit {}", to_string(weight), to_string(x));
  }
  if (type_of(call.attributes.array("eps")) != Type{DType::kFloat64, {}}) fail("eps must be a float64 scalar");
  Types results(1 + kGradients, last);
  results[0] = x;
  return results;
}

// A gradient's call is not named "..._gradient", as the reverse sweep names those that it makes.
constexpr auto kCalls = std::to_array<CallInfo>({
    {"softmax", "axis", 1, along_axis<1>},               // (x)
    {"masked_softmax", "axis", 1, along_axis<1>},        // (x): gives zeros where all are minus infinity.
    {"softmax_backward", "axis", 2, along_axis<2>},      // (y, y's gradient): x's gradient, for either of those.
    {"log_softmax", "axis", 1, along_axis<1>},           // (x)
    {"log_softmax_backward", "axis", 2, along_axis<2>},  // (y, y's gradient)
    {"layer_norm", "eps", 1, norm<1, 2, 0>},             // (x, weight, bias): over the axes that the weight spans.
    {"layer_norm_backward", "eps", 2, norm<2, 1, 2>},    // (x, y's gradient, weight): the gradients of all three.
    {"rms_norm", "eps", 1, norm<1, 1, 0>},               // (x, weight)
    {"rms_norm_backward", "eps", 2, norm<2, 1, 1>},      // (x, y's gradient, weight): the gradients of both.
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
