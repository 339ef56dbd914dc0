#include "kernels/reference/reference.h"

#include <cstring>
#include <numeric>

#include "base/error.h"
#include "base/random.h"
#include "graph/op_table.h"
#include "kernels/communicator.h"
#include "kernels/plugin.h"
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

void draw(const Call& call) {
  const auto keys = call.inputs[0].values<int64_t>();
  const int64_t each = call.output.size() / std::ssize(keys);
  dispatch(call.output.dtype(), [&]<typename T>(T) {
    if constexpr (!std::is_same_v<T, bool>) {
      T* value = call.output.values<T>().data();
      for (const int64_t key : keys) {
        for (int64_t position = 0; position < each; ++position) *value++ = ir::random_element<T>(key, position);
      }
    }
  });
}

void copy_first(const Call& call) { copy(call.inputs[0], call.output); }

void checked_copy(const Call& call) {
  check(call.inputs, call.attributes);
  copy_first(call);
}

void iota(const Call& call) {
  const auto numbers = call.output.values<int64_t>();
  std::iota(numbers.begin(), numbers.end(), int64_t{0});
}

void all_reduce(const Call& call) {
  const ir::Attributes& given = call.attributes;
  if (given.has("ends")) return communicator().finish_all_reduce(given.integer("ends"), call.output);
  if (given.has("begins")) {
    communicator().begin_all_reduce(given.integer("begins"), call.inputs[0]);
    return copy(Array::scalar(true), call.output);
  }
  copy_first(call);
  if (call.output.size() > 0) communicator().all_reduce(call.output);
}

void with_lapack(const Call& call) {
  Request request{.kind = call.kind, .attributes = call.attributes};
  std::vector<std::byte*> pointers;
  for (const auto& [arrays, layouts] : {std::pair(call.inputs, &request.inputs), {call.outputs, &request.outputs}}) {
    for (const Array& array : arrays) {
      layouts->push_back({array.dtype(), array.shape(), dense_strides(array.shape())});
      pointers.push_back(array.bytes());
    }
  }
  const Compiled compiled = compile_with_lapack(request, 1);
  const Array scratch = Array::uninitialized(DType::kBool, {static_cast<int64_t>(compiled.scratch_bytes)});
  pointers.push_back(scratch.bytes());
  compiled.kernel->run(pointers.data());
}

using Function = void (*)(const Call&);

struct Entry {
  ir::OpKind kind;
  Function kernel;
};

// Elementwise ops have their formulas in elementwise.cc.
constexpr auto kKernels = std::to_array<Entry>({
    {kTraining, [](const Call& call) { copy(Array::scalar(true), call.output); }},
    {kConstant, [](const Call& call) { copy(call.attributes.array("value"), call.output); }},
    {kShapeOf, [](const Call& call) { copy(Array::scalar(call.inputs[0].shape()[call.axis()]), call.output); }},
    {kIota, iota},
    {kRandom, draw},
    {kIdentity, copy_first},
    {kStopGradient, copy_first},
    {kAssign, copy_first},
    {kGradient, copy_first},
    {kBarrier, copy_first},
    {kCheck, checked_copy},
    {kReshape, copy_first},
    {kBroadcastTo, [](const Call& call) { broadcast(call.inputs[0], call.output); }},
    {kReduceTo, reduce},
    {kPermute, permute},
    {kSlice, slice},
    {kUnslice, unslice},
    {kConcat, concat},
    {kSum, reduce},
    {kMax, reduce},
    {kMin, reduce},
    {kArgMax, arg_extreme},
    {kArgMin, arg_extreme},
    {kCumulativeSum, cumulate},
    {kCumulativeProd, cumulate},
    {kSort, sort},
    {kSearchSorted, search_sorted},
    {kGather, gather},
    {kScatterAdd, scatter_add},
    {kAddAt, add_at},
    {kSetAt, set_at},
    {kWrapIndex, wrap_indices},
    {kLastOccurrence, last_occurrence},
    {kMatmul, matmul},
    {kConv, convolve},
    {kConvInputGradient, convolve},
    {kConvFilterGradient, convolve},
    {kWindowArgMax, window_arg_max},
    {kAllReduce, all_reduce},
});

Function kernel_of(ir::OpKind kind) {
  static constexpr auto kByKind = [] {
    std::array<Function, ir::kOpKindCount> kernels{};
    for (const Entry& entry : kKernels) kernels.at(static_cast<size_t>(entry.kind)) = entry.kernel;
    return kernels;
  }();
  if (has(kind, ir::Trait::kMatrix)) return with_lapack;
  return ir::is_elementwise(kind) ? elementwise : kByKind[static_cast<size_t>(kind)];
}

[[noreturn]] void refuse(ir::OpKind kind) {
  throw Error("'" + std::string(ir::info(kind).name) + "' has no value outside a run of its program");
}

bool holds_narrow_floats(const Array& array) { return is_narrow(array.dtype()); }

// What any op means on narrow floats: the same op on float32, with its results rounded.
void evaluate_widened(ir::OpKind kind, std::span<const Array> inputs, const ir::Attributes& attributes,
                      std::span<const Array> outputs) {
  std::vector<Array> operands;
  for (const Array& input : inputs) operands.push_back(input.astype(ir::widened(input.dtype())));
  std::vector<Array> results;
  for (const Array& output : outputs)
    results.push_back(Array::uninitialized(ir::widened(output.dtype()), output.shape()));
  evaluate_into(kind, operands, attributes, results);
  for (size_t i = 0; i < outputs.size(); ++i) copy(results[i].astype(outputs[i].dtype()), outputs[i]);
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
  const bool has_narrow = std::ranges::any_of(inputs, holds_narrow_floats) || holds_narrow_floats(outputs.front());
  if (has_narrow && kind != kConstant && kind != kShapeOf) return evaluate_widened(kind, inputs, attributes, outputs);
  const Array& output = outputs.front();
  const Call call{kind, inputs, attributes, output, outputs};
  if (has(kind, ir::Trait::kUpdate) && inputs[0].bytes() != output.bytes()) copy(inputs[0], output);
  const Function kernel = kernel_of(kind);
  if (kernel == nullptr) refuse(kind);
  // Checks and indices are looked at even for a result with no elements.
  if (output.size() > 0 || has(kind, ir::Trait::kCanFail)) kernel(call);
}

}  // namespace refluent::kernels::reference
