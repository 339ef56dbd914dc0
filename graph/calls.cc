#include "graph/calls.h"

#include <algorithm>

#include "graph/messages.h"
#include "graph/symbols.h"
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

// Matrices of the given sizes, whose leading axes broadcast together.
class Matrices {
 public:
  explicit Matrices(const Signature& call) : symbols_(or_numbers(call.symbols)), given_(call.symbols) {}

  void add(const Type& type, DType dtype, int64_t rows, int64_t columns, bool broadcasts = false) {
    const auto fits = [&](int64_t size, int64_t wanted) {
      return (broadcasts && size == 1) || symbols_.equal(size, wanted);
    };
    if (type.dtype != dtype || !fits(type.shape.end()[-2], rows) || !fits(type.shape.back(), columns))
      fail("{} does not fit the other operands", to_string(type));
    batch_ = broadcast_shapes(batch_, {type.shape.begin(), type.shape.end() - 2}, given_);
  }

  Type of(DType dtype, int64_t rows, int64_t columns) const {
    Type type{dtype, batch_};
    type.shape.insert(type.shape.end(), {rows, columns});
    return type;
  }

 private:
  Symbols& symbols_;
  Symbols* given_;
  Shape batch_;
};

// query[..., m, d], key[..., n, d] and value[..., n, e]. If it is `masked`, bools or floats that broadcast to
// [..., m, n] follow. With a `dropout` above 0, so does the key of a kRandom that draws float32 in the scores' shape.
// It gives softmax(query @ key^T) @ value, and statistics[..., m, 2]: the weights are exp(score - first) * second.
//
// The gradient's call then takes the result's gradient, the result and the statistics. It gives the gradients of the
// first three, not yet summed along the axes that they were broadcast along.
template <bool kIsBackward>
Types attention(const Signature& call) {
  const bool is_masked = call.attributes.integer("masked") != 0;
  const Array& dropout = call.attributes.array("dropout");
  if (type_of(dropout) != Type{DType::kFloat64, {}}) fail("dropout must be a float64 scalar");
  const bool drops = dropout.item<double>() > 0;
  const size_t shared = 3 + (is_masked ? 1 : 0) + (drops ? 1 : 0);
  const std::span<const Type> operands = call.operands;
  if (operands.size() != shared + (kIsBackward ? 3 : 0)) fail("it cannot take {} arrays", operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    const bool is_key = drops && i == shared - 1;
    if (is_key ? operands[i] != Type{DType::kInt64, {}} : operands[i].rank() < 2)
      fail("operand {} cannot be {}", i, to_string(operands[i]));
  }
  rules::require(operands[0], rules::Accepts::kFloats);
  const DType dtype = operands[0].dtype;
  const int64_t queries = operands[0].shape.end()[-2];
  const int64_t keys = operands[1].shape.end()[-2];
  const int64_t width = operands[0].shape.back();
  const int64_t value_width = operands[2].shape.back();

  Matrices matrices(call);
  matrices.add(operands[0], dtype, queries, width);
  matrices.add(operands[1], dtype, keys, width);
  if (is_masked)
    matrices.add(operands[3], operands[3].dtype == DType::kBool ? DType::kBool : dtype, queries, keys, true);
  const Type scores = matrices.of(dtype, queries, keys);
  matrices.add(operands[2], dtype, keys, value_width);
  if (kIsBackward) {
    matrices.add(operands[shared], dtype, queries, value_width);
    matrices.add(operands[shared + 1], dtype, queries, value_width);
    matrices.add(operands[shared + 2], dtype, queries, 2);
  }
  if (drops && scores != matrices.of(dtype, queries, keys)) fail("with dropout, the scores cannot be broadcast");
  if (!kIsBackward) return {matrices.of(dtype, queries, value_width), matrices.of(dtype, queries, 2)};
  return {matrices.of(dtype, queries, width), matrices.of(dtype, keys, width), matrices.of(dtype, keys, value_width)};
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
    {"fused_attention", "masked causal dropout", 0, attention<false>, true},
    {"fused_attention_backward", "masked causal dropout", 0, attention<true>, true},
});

}  // namespace

std::span<const CallInfo> known_calls() { return kCalls; }

const CallInfo* find_call(std::string_view name) {
  const auto* found = std::ranges::find(kCalls, name, &CallInfo::name);
  return found == kCalls.end() ? nullptr : found;
}

bool is_product_call(const Op& op) {
  if (op.kind != OpKind::kCall && op.kind != OpKind::kFused) return false;
  const CallInfo* call = find_call(op.attributes.text("name"));
  return call != nullptr && call->is_product;
}

Types rules::fused(const Signature& op) {
  const CallInfo* call = find_call(op.attributes.text("name"));
  if (call == nullptr) fail("no device has a kernel for '{}'", op.attributes.text("name"));
  return call->rule(op);
}

}  // namespace refluent::ir
