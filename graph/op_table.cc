#include "graph/op_table.h"

#include <array>
#include <ranges>
#include <utility>

#include "graph/messages.h"
#include "graph/type_rules.h"

namespace refluent::ir {
namespace {

using enum OpKind;
using enum Family;
using enum rules::Accepts;
using namespace rules;  // NOLINT(google-build-using-namespace): the table is made of these names.

constexpr bool kCanFail = true;

constexpr std::array<OpInfo, kOpKindCount> kTable = {{
    {kData, "data", kLeaf, 0, "name dtype shape", declared},
    {kParameter, "parameter", kLeaf, 0, "name dtype shape frozen", declared},
    {kRandomKey, "random_key", kLeaf, 0, "", random_key},
    {kTraining, "training", kLeaf, 0, "", training},
    {kConstant, "constant", kLeaf, 0, "value", constant},
    {kShapeOf, "shape_of", kLeaf, 1, "axis", shape_of},
    {kIota, "iota", kLeaf, 0, "sizes", iota},
    {kRandom, "random", kLeaf, 1, "dtype sizes", rules::random},
    {kIdentity, "identity", kMarker, 1, "", first_operand},
    {kStopGradient, "stop_gradient", kMarker, 1, "", first_operand},
    {kAssign, "assign", kMarker, 2, "name", assign},
    {kGradient, "gradient", kMarker, -1, "", first_operand},
    {kBarrier, "barrier", kMarker, 1, "tag", barrier},
    {kCheck, "check", kMarker, 2, "message", check, kCanFail},
    {kAsType, "astype", kElementwise, 1, "dtype", astype},
    {kNegative, "negative", kElementwise, 1, "", arithmetic<kNumbers>},
    {kAbs, "abs", kElementwise, 1, "", arithmetic<kNumbers>},
    {kSign, "sign", kElementwise, 1, "", arithmetic<kNumbers>},
    {kRelu, "relu", kElementwise, 1, "", arithmetic<kNumbers>},
    {kExp, "exp", kElementwise, 1, "", arithmetic<kFloats>},
    {kExpm1, "expm1", kElementwise, 1, "", arithmetic<kFloats>},
    {kLog, "log", kElementwise, 1, "", arithmetic<kFloats>},
    {kLog1p, "log1p", kElementwise, 1, "", arithmetic<kFloats>},
    {kSqrt, "sqrt", kElementwise, 1, "", arithmetic<kFloats>},
    {kSin, "sin", kElementwise, 1, "", arithmetic<kFloats>},
    {kCos, "cos", kElementwise, 1, "", arithmetic<kFloats>},
    {kTan, "tan", kElementwise, 1, "", arithmetic<kFloats>},
    {kAsin, "asin", kElementwise, 1, "", arithmetic<kFloats>},
    {kAcos, "acos", kElementwise, 1, "", arithmetic<kFloats>},
    {kAtan, "atan", kElementwise, 1, "", arithmetic<kFloats>},
    {kSinh, "sinh", kElementwise, 1, "", arithmetic<kFloats>},
    {kCosh, "cosh", kElementwise, 1, "", arithmetic<kFloats>},
    {kTanh, "tanh", kElementwise, 1, "", arithmetic<kFloats>},
    {kAsinh, "asinh", kElementwise, 1, "", arithmetic<kFloats>},
    {kAcosh, "acosh", kElementwise, 1, "", arithmetic<kFloats>},
    {kAtanh, "atanh", kElementwise, 1, "", arithmetic<kFloats>},
    {kErf, "erf", kElementwise, 1, "", arithmetic<kFloats>},
    {kSigmoid, "sigmoid", kElementwise, 1, "", arithmetic<kFloats>},
    {kFloor, "floor", kElementwise, 1, "", arithmetic<kFloats>},
    {kCeil, "ceil", kElementwise, 1, "", arithmetic<kFloats>},
    {kRound, "round", kElementwise, 1, "", arithmetic<kFloats>},
    {kTrunc, "trunc", kElementwise, 1, "", arithmetic<kFloats>},
    {kSignBit, "signbit", kElementwise, 1, "", predicate<kFloats>},
    {kInvert, "invert", kElementwise, 1, "", arithmetic<kBits>},
    {kAdd, "add", kElementwise, 2, "", arithmetic<kNumbers>},
    {kSubtract, "subtract", kElementwise, 2, "", arithmetic<kNumbers>},
    {kMultiply, "multiply", kElementwise, 2, "", arithmetic<kNumbers>},
    {kDivide, "divide", kElementwise, 2, "", arithmetic<kFloats>},
    {kFloorDivide, "floor_divide", kElementwise, 2, "", arithmetic<kNumbers>},
    {kRemainder, "remainder", kElementwise, 2, "", arithmetic<kNumbers>},
    {kPow, "pow", kElementwise, 2, "", arithmetic<kNumbers>},
    {kMaximum, "maximum", kElementwise, 2, "", arithmetic<kAny>},
    {kMinimum, "minimum", kElementwise, 2, "", arithmetic<kAny>},
    {kAtan2, "atan2", kElementwise, 2, "", arithmetic<kFloats>},
    {kNextAfter, "nextafter", kElementwise, 2, "", arithmetic<kFloats>},
    {kAnd, "and", kElementwise, 2, "", arithmetic<kBits>},
    {kOr, "or", kElementwise, 2, "", arithmetic<kBits>},
    {kXor, "xor", kElementwise, 2, "", arithmetic<kBits>},
    {kShiftLeft, "shift_left", kElementwise, 2, "", arithmetic<kIntegers>},
    {kShiftRight, "shift_right", kElementwise, 2, "", arithmetic<kIntegers>},
    {kFoldKey, "fold_key", kElementwise, 2, "", fold_key},
    {kEqual, "equal", kElementwise, 2, "", predicate<kAny>},
    {kNotEqual, "not_equal", kElementwise, 2, "", predicate<kAny>},
    {kLess, "less", kElementwise, 2, "", predicate<kAny>},
    {kLessEqual, "less_equal", kElementwise, 2, "", predicate<kAny>},
    {kWhere, "where", kElementwise, 3, "", where},
    {kReshape, "reshape", kArray, 1, "sizes", reshape},
    {kBroadcastTo, "broadcast_to", kArray, 1, "sizes", broadcast_to},
    {kReduceTo, "reduce_to", kArray, 1, "sizes", reduce_to},
    {kPermute, "permute", kArray, 1, "axes", permute},
    {kSlice, "slice", kArray, 1, "axis step sizes", slice},
    {kUnslice, "unslice", kArray, 1, "axis step sizes", unslice},
    {kConcat, "concat", kArray, -1, "axis", concat},
    {kSum, "sum", kArray, 1, "axes", sum},
    {kMax, "max", kArray, 1, "axes", extremum},
    {kMin, "min", kArray, 1, "axes", extremum},
    {kArgMax, "argmax", kArray, 1, "axis", arg_extremum},
    {kArgMin, "argmin", kArray, 1, "axis", arg_extremum},
    {kCumulativeSum, "cumulative_sum", kArray, 1, "axis", cumulative},
    {kCumulativeProd, "cumulative_prod", kArray, 1, "axis", cumulative},
    {kArgSort, "argsort", kArray, 1, "axis descending", argsort},
    {kSearchSorted, "search_sorted", kArray, 2, "right", search_sorted},
    {kGather, "gather", kArray, 2, "axis batch", gather, kCanFail},
    {kScatterAdd, "scatter_add", kArray, 2, "axis batch sizes", scatter_add, kCanFail},
    {kWrapIndex, "wrap_index", kArray, 2, "", wrap_index, kCanFail},
    {kLastOccurrence, "last_occurrence", kArray, 1, "sizes", last_occurrence, kCanFail},
    {kMatmul, "matmul", kArray, 2, "", matmul},
    {kConv, "conv", kArray, 2, "strides dilations padding groups", conv},
    {kConvInputGradient, "conv_input_gradient", kArray, 2, "strides dilations padding groups sizes",
     conv_input_gradient},
    {kConvFilterGradient, "conv_filter_gradient", kArray, 2, "strides dilations padding groups sizes",
     conv_filter_gradient},
    {kWindowArgMax, "window_argmax", kArray, 1, "strides dilations padding extent", window_argmax, kCanFail},
    {kAllReduce, "all_reduce", kArray, 1, "", arithmetic<kNumbers>, kCanFail},
    {kScan, "scan", kControlFlow, -1, "carries reverse recompute sizes", nullptr, kCanFail},
    {kWhile, "while", kControlFlow, -1, "carries recompute sizes", nullptr, kCanFail},
    {kCond, "cond", kControlFlow, -1, "", nullptr, kCanFail},
    {kCall, "call", kControlFlow, -1, "name recompute", nullptr, kCanFail},
}};

static_assert(std::ranges::all_of(std::views::iota(0, kOpKindCount),
                                  [](int i) { return kTable.at(i).kind == static_cast<OpKind>(i); }),
              "the table must list every kind, in order");

void require_known_attributes(const OpInfo& op, const Attributes& attributes) {
  for (const auto& entry : attributes.entries) {
    const auto matches = [&](auto word) { return std::ranges::equal(word, entry.first); };
    if (std::ranges::none_of(std::views::split(op.attributes, ' '), matches)) {
      fail("{} has no attribute '{}'", op.name, entry.first);
    }
  }
}

void require_within_limits(const Type& type) {
  if (type.shape.size() > kMaxRank) fail("the result has {} axes, and the limit is {}", type.rank(), kMaxRank);
  Shape known = type.shape;
  std::erase(known, kUnknown);
  element_count(known);
}

std::vector<Type> unlocated_types(const Op& op) {
  for (const Value* size : op.size_operands()) {
    if (size->type != Type{DType::kInt64, {}}) fail("a size must be an int64 scalar, not {}", to_string(size->type));
  }
  if (info(op.kind).family == kControlFlow) {
    require_known_attributes(info(op.kind), op.attributes);
    std::vector<Type> types = control_flow(op);
    std::ranges::for_each(types, require_within_limits);
    return types;
  }
  if (!op.blocks.empty()) fail("{} cannot have blocks", info(op.kind).name);
  std::vector<Type> operands;
  for (const Value* operand : op.operands()) operands.push_back(operand->type);
  return {infer_type(op.kind, {operands, op.attributes})};
}

}  // namespace

const OpInfo& info(OpKind kind) { return kTable[static_cast<size_t>(kind)]; }

std::optional<OpKind> find_op_kind(std::string_view name) {
  const auto* found = std::ranges::find(kTable, name, &OpInfo::name);
  return found == kTable.end() ? std::nullopt : std::optional(found->kind);
}

Type infer_type(OpKind kind, const Signature& signature) {
  const OpInfo& op = info(kind);
  const size_t count = signature.operands.size();
  if (op.rule == nullptr) fail("the type of {} depends on its blocks", op.name);
  if (op.operands < 0 ? count == 0 : std::cmp_not_equal(count, op.operands)) {
    fail("{} cannot take {} operands", op.name, count);
  }
  require_known_attributes(op, signature.attributes);
  Type type = op.rule(signature);
  require_within_limits(type);
  return type;
}

std::vector<Type> infer_types(const Op& op) {
  try {
    return unlocated_types(op);
  } catch (const Error& error) {
    fail("{}: {}", describe(*op.source), error.what());
  }
}

}  // namespace refluent::ir
