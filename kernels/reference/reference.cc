#include "kernels/reference/reference.h"

#include <cstring>
#include <numeric>

#include "base/error.h"
#include "base/random.h"
#include "graph/op_table.h"
#include "kernels/communicator.h"
#include "kernels/reference/families.h"

namespace refluent::kernels::reference {
namespace {

using enum ir::OpKind;

void copy(const Array& input, const Array& output) {
  if (output.size() > 0) std::memmove(output.bytes(), input.bytes(), output.byte_size());
}

void check(std::span<const Array> inputs, const ir::Attributes& attributes) {
  if (inputs.size() < 2) return;
  for (const bool holds : inputs[1].values<bool>()) {
    if (!holds) throw Error(ErrorKind::kCheck, attributes.text("message"));
  }
}

void draw(int64_t key, const Array& output) {
  dispatch(output.dtype(), [&]<typename T>(T) {
    if constexpr (!std::is_same_v<T, bool>) {
      int64_t position = 0;
      for (T& value : output.values<T>()) value = ir::random_element<T>(key, position++);
    }
  });
}

[[noreturn]] void refuse(ir::OpKind kind) {
  throw Error("'" + std::string(ir::info(kind).name) + "' has no value outside a run of its program");
}

}  // namespace

std::vector<Array> evaluate_all(ir::OpKind kind, std::span<const Array> inputs, const ir::Attributes& attributes) {
  if (has(kind, ir::Trait::kControlFlow | ir::Trait::kGiven)) refuse(kind);
  if (!inputs.empty() && kind != kCheck && has(kind, ir::Trait::kMarker)) return {inputs[0]};
  if (inputs.size() == 1 && kind == kCheck) return {inputs[0]};

  ir::Types operands;
  for (const Array& input : inputs) operands.push_back(ir::type_of(input));
  const ir::Types types = ir::infer_types(kind, {operands, attributes});
  if (kind == kCheck) check(inputs, attributes);
  if (kind == kCheck || kind == kReshape) return {inputs[0].reshaped(types[0].shape)};
  if (kind == kConstant) return {attributes.array("value")};
  std::vector<Array> outputs;
  for (const ir::Type& type : types) outputs.push_back(Array::uninitialized(type.dtype, type.shape));
  evaluate_into(kind, inputs, attributes, outputs);
  return outputs;
}

void evaluate_into(ir::OpKind kind, std::span<const Array> inputs, const ir::Attributes& attributes,
                   std::span<const Array> outputs) {
  const Array& output = outputs.front();
  const Call call{kind, inputs, attributes, output, outputs};
  if (has(kind, ir::Trait::kUpdate) && inputs[0].bytes() != output.bytes()) copy(inputs[0], output);
  // These check their inputs even for a result with no elements.
  switch (kind) {
    case kCheck:
      check(inputs, attributes);
      return copy(inputs[0], output);
    case kGather:
      return gather(call);
    case kScatterAdd:
      return scatter_add(call);
    case kAddAt:
      return add_at(call);
    case kSetAt:
      return set_at(call);
    case kLastOccurrence:
      return last_occurrence(call);
    default:
      if (output.size() == 0) return;
  }
  if (ir::is_elementwise(kind)) return elementwise(call);
  switch (kind) {
    case kTraining:
      return copy(Array::scalar(true), output);
    case kConstant:
      return copy(attributes.array("value"), output);
    case kShapeOf:
      return copy(Array::scalar(inputs[0].shape()[call.axis()]), output);
    case kSize:
      return copy(Array::scalar(attributes.integers("sizes")[0]), output);
    case kIota:
      return std::iota(output.values<int64_t>().begin(), output.values<int64_t>().end(), int64_t{0});
    case kRandom:
      return draw(inputs[0].values<int64_t>()[0], output);
    case kIdentity:
    case kStopGradient:
    case kAssign:
    case kGradient:
    case kBarrier:
    case kReshape:
      return copy(inputs[0], output);
    case kAllReduce:
      copy(inputs[0], output);
      return communicator().all_reduce(output);
    case kBroadcastTo:
      return broadcast(inputs[0], output);
    case kPermute:
      return permute(call);
    case kSlice:
      return slice(call);
    case kUnslice:
      return unslice(call);
    case kConcat:
      return concat(call);
    case kReduceTo:
    case kSum:
    case kMax:
    case kMin:
      return reduce(call);
    case kArgMax:
    case kArgMin:
      return arg_extreme(call);
    case kCumulativeSum:
    case kCumulativeProd:
      return cumulate(call);
    case kSort:
      return sort(call);
    case kSearchSorted:
      return search_sorted(call);
    case kWrapIndex:
      return wrap_indices(call);
    case kMatmul:
      return matmul(call);
    case kConv:
    case kConvInputGradient:
    case kConvFilterGradient:
      return convolve(call);
    case kWindowArgMax:
      return window_arg_max(call);
    default:
      refuse(kind);
  }
}

}  // namespace refluent::kernels::reference
