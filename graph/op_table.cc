#include "graph/op_table.h"

#include <array>
#include <ranges>
#include <utility>

#include "graph/calls.h"
#include "graph/messages.h"
#include "graph/type_rules.h"

namespace refluent::ir {
namespace {

using enum OpKind;
using enum Trait;
using enum rules::Accepts;
using namespace rules;  // NOLINT(google-build-using-namespace): the table is made of these names.

// In a plan it may come in halves, with one number: (x){begins} gives true, and (flag){ends, dtype, sizes} the sum.
Type all_reduce(const Signature& op) {
  if (op.attributes.has("ends")) return {parse_dtype(op.attributes.text("dtype")), sizes_of(op)};
  return op.attributes.has("begins") ? Type{DType::kBool, {}} : arithmetic<kNumbers>(op);
}

// clang-format off
constexpr std::array<OpInfo, kOpKindCount> kTable = {{
    {kData, "data", 0, "name dtype shape", declared, kGiven},
    {kParameter, "parameter", 0, "name dtype shape frozen", parameter, kGiven},
    {kRandomKey, "random_key", 0, "", random_key, kGiven},
    {kTraining, "training", 0, "", training},
    {kConstant, "constant", 0, "value", constant},
    {kShapeOf, "shape_of", 1, "axis", shape_of},
    {kIota, "iota", 0, "sizes", iota},
    {kRandom, "random", 1, "dtype sizes", rules::random},
    {kIdentity, "identity", 1, "refusal spends", identity, kMarker | kLinear},
    {kStopGradient, "stop_gradient", 1, "", first_operand, kMarker},
    {kAssign, "assign", 2, "name statistic", assign, kMarker},
    {kGradient, "gradient", -1, "", first_operand, kMarker | kLinear},
    {kBarrier, "barrier", 1, "tag", barrier, kMarker | kLinear},
    {kCheck, "check", 2, "message", check, kMarker | kLinear | kCanFail},
    {kAsType, "astype", 1, "dtype", astype, kElementwise | kLinear},
    {kBitcast, "bitcast", 1, "dtype", bitcast, kElementwise | kStepwise},
    {kNegative, "negative", 1, "", arithmetic<kNumbers>, kElementwise | kLinear},
    {kAbs, "abs", 1, "", arithmetic<kNumbers>, kElementwise},
    {kSign, "sign", 1, "", arithmetic<kNumbers>, kElementwise | kStepwise},
    {kRelu, "relu", 1, "", arithmetic<kNumbers>, kElementwise},
    {kFloor, "floor", 1, "", arithmetic<kFloats>, kElementwise | kStepwise},
    {kCeil, "ceil", 1, "", arithmetic<kFloats>, kElementwise | kStepwise},
    {kRound, "round", 1, "", arithmetic<kFloats>, kElementwise | kStepwise},
    {kTrunc, "trunc", 1, "", arithmetic<kFloats>, kElementwise | kStepwise},
    {kSignBit, "signbit", 1, "", predicate<kFloats>, kElementwise},
    {kInvert, "invert", 1, "", arithmetic<kBits>, kElementwise},
#define REFLUENT_ROW(kind, name, description) {kind, #name, 1, "", arithmetic<kFloats>, kElementwise | kCostly},
    REFLUENT_FLOAT_FUNCTIONS(REFLUENT_ROW)
    REFLUENT_SPECIAL_FUNCTIONS(REFLUENT_ROW)
#undef REFLUENT_ROW
    {kAdd, "add", 2, "", arithmetic<kNumbers>, kElementwise | kLinear},
    {kSubtract, "subtract", 2, "", arithmetic<kNumbers>, kElementwise | kLinear},
    {kMultiply, "multiply", 2, "", arithmetic<kNumbers>, kElementwise | kBilinear},
    {kDivide, "divide", 2, "", arithmetic<kFloats>, kElementwise},
    {kFloorDivide, "floor_divide", 2, "", arithmetic<kNumbers>, kElementwise | kStepwise},
    {kRemainder, "remainder", 2, "", arithmetic<kNumbers>, kElementwise},
    {kPow, "pow", 2, "", arithmetic<kNumbers>, kElementwise | kCostly},
    {kMaximum, "maximum", 2, "", arithmetic<kAny>, kElementwise},
    {kMinimum, "minimum", 2, "", arithmetic<kAny>, kElementwise},
    {kAtan2, "atan2", 2, "", arithmetic<kFloats>, kElementwise | kCostly},
    {kNextAfter, "nextafter", 2, "", next_after, kElementwise},
    {kPolygamma, "polygamma", 2, "", arithmetic<kFloats>, kElementwise | kCostly},
    {kAnd, "and", 2, "", arithmetic<kBits>, kElementwise},
    {kOr, "or", 2, "", arithmetic<kBits>, kElementwise},
    {kXor, "xor", 2, "", arithmetic<kBits>, kElementwise},
    {kShiftLeft, "shift_left", 2, "", arithmetic<kIntegers>, kElementwise},
    {kShiftRight, "shift_right", 2, "", arithmetic<kIntegers>, kElementwise},
    {kFoldKey, "fold_key", 2, "", fold_key, kElementwise},
    {kThreefry, "threefry", 2, "", threefry, kElementwise | kCostly},
    {kEqual, "equal", 2, "", predicate<kAny>, kElementwise},
    {kNotEqual, "not_equal", 2, "", predicate<kAny>, kElementwise},
    {kLess, "less", 2, "", predicate<kAny>, kElementwise},
    {kLessEqual, "less_equal", 2, "", predicate<kAny>, kElementwise},
    {kWhere, "where", 3, "", where, kElementwise | kLinear},
    {kReshape, "reshape", 1, "sizes", reshape, kRearrangement | kView | kLinear},
    {kBroadcastTo, "broadcast_to", 1, "sizes", broadcast_to, kRearrangement | kView | kLinear},
    {kReduceTo, "reduce_to", 1, "sizes", reduce_to, kRearrangement | kReduction | kLinear},
    {kPermute, "permute", 1, "axes", permute, kRearrangement | kView | kLinear},
    {kSlice, "slice", 1, "axis step sizes", slice, kRearrangement | kView | kLinear},
    {kUnslice, "unslice", 1, "axis step sizes", unslice, kRearrangement | kLinear},
    {kConcat, "concat", -1, "axis", concat, kRearrangement | kLinear},
    {kSum, "sum", 1, "axes", sum, kReduction | kLinear | kCostly},
    {kMax, "max", 1, "axes", extremum, kReduction | kCostly},
    {kMin, "min", 1, "axes", extremum, kReduction | kCostly},
    {kArgMax, "argmax", 1, "axis", arg_extremum, kCostly},
    {kArgMin, "argmin", 1, "axis", arg_extremum, kCostly},
    {kCumulativeSum, "cumulative_sum", 1, "axis", cumulative, kLinear | kCostly},
    {kCumulativeProd, "cumulative_prod", 1, "axis", cumulative, kCostly},
    {kSort, "sort", 1, "axis descending", rules::sort, kCostly},
    {kSearchSorted, "search_sorted", 2, "right", search_sorted, kCostly},
    {kGather, "gather", 2, "axis batch", gather, kLinear | kCanFail},
    {kScatterAdd, "scatter_add", 2, "axis batch sizes", scatter_add, kLinear | kCanFail},
    {kAddAt, "add_at", 3, "axis batch", add_at, kUpdate | kLinear | kCanFail},
    {kSetAt, "set_at", 3, "", set_at, kUpdate | kLinear | kCanFail},
    {kWrapIndex, "wrap_index", 2, "", wrap_index, kCanFail},
    {kLastOccurrence, "last_occurrence", 1, "sizes", last_occurrence, kCanFail},
    {kMatmul, "matmul", 2, "", matmul, kBilinear | kCostly},
    {kConv, "conv", 2, "strides dilations padding groups", conv, kBilinear | kCostly},
    {kConvInputGradient, "conv_input_gradient", 2, "strides dilations padding groups sizes", conv_input_gradient, kBilinear | kCostly},
    {kConvFilterGradient, "conv_filter_gradient", 2, "strides dilations padding groups sizes", conv_filter_gradient, kBilinear | kCostly},
    {kWindowArgMax, "window_argmax", 1, "strides dilations padding extent", window_argmax, kCostly | kCanFail},
    {kCholesky, "cholesky", 1, "lenient", cholesky, kMatrix | kCostly | kCanFail},
    {kLu, "lu", 1, "", lu, kMatrix | kCostly | kCanFail},
    {kQr, "qr", 1, "complete", qr, kMatrix | kCostly | kCanFail},
    {kEigh, "eigh", 1, "values_only", eigh, kMatrix | kCostly | kCanFail},
    {kSvd, "svd", 1, "values_only complete", svd, kMatrix | kCostly | kCanFail},
    {kSolveTriangular, "solve_triangular", 2, "upper transpose unit", solve_triangular, kMatrix | kCostly | kCanFail},
    {kSolve, "solve", 4, "transpose", solve, kMatrix | kCostly | kCanFail},
    {kAllReduce, "all_reduce", 1, "begins ends dtype sizes", all_reduce, kLinear | kEffectful | kCanFail},
    {kSize, "size", 0, "sizes", rules::size, kPlanned},
    {kFused, "fused", -1, "name", fused, kCostly | kPlanned},
    {kScan, "scan", -1, "carries reverse recompute chunks sizes", {}, kControlFlow | kCanFail},
    {kWhile, "while", -1, "carries recompute sizes", {}, kControlFlow | kCanFail},
    {kCond, "cond", -1, "", {}, kControlFlow | kCanFail},
    {kCall, "call", -1, "name recompute once", {}, kControlFlow | kCanFail},
}};
// clang-format on

static_assert(std::ranges::all_of(std::views::iota(0, kOpKindCount),
                                  [](int i) { return kTable.at(i).kind == static_cast<OpKind>(i); }),
              "the table must list every kind, in order");

bool is_listed(std::string_view words, const std::string& name) {
  return std::ranges::any_of(std::views::split(words, ' '), [&](auto word) { return std::ranges::equal(word, name); });
}

void require_known_attributes(const OpInfo& op, const Attributes& attributes) {
  const CallInfo* call = op.kind == kCall || op.kind == kFused ? find_call(attributes.text("name")) : nullptr;
  for (const auto& [name, value] : attributes.entries) {
    if (is_listed(op.attributes, name) || (call != nullptr && is_listed(call->attributes, name))) continue;
    fail("{} has no attribute '{}'", op.name, name);
  }
}

void require_within_limits(const Types& types, const Symbols& symbols) {
  for (const Type& type : types) {
    if (type.shape.size() > kMaxRank) fail("the result has {} axes, and the limit is {}", type.rank(), kMaxRank);
    Shape known = type.shape;
    std::erase(known, kUnknown);
    for (int64_t& size : known) size = symbols.example(size);
    element_count(known);
  }
}

std::vector<Type> unlocated_types(const Op& op, Symbols* symbols) {
  for (const Value* size : op.size_operands()) {
    if (size->type != Type{DType::kInt64, {}}) fail("a size must be an int64 scalar, not {}", to_string(size->type));
  }
  if (has(op.kind, kControlFlow)) {
    require_known_attributes(info(op.kind), op.attributes);
    std::vector<Type> types = control_flow(op, symbols);
    require_within_limits(types, or_numbers(symbols));
    return types;
  }
  if (!op.blocks.empty()) fail("{} cannot have blocks", info(op.kind).name);
  std::vector<Type> operands;
  for (const Value* operand : op.operands()) operands.push_back(operand->type);
  return infer_types(op.kind, {operands, op.attributes, symbols});
}

}  // namespace

const OpInfo& info(OpKind kind) { return kTable[static_cast<size_t>(kind)]; }

std::optional<OpKind> find_op_kind(std::string_view name) {
  const auto* found = std::ranges::find(kTable, name, &OpInfo::name);
  return found == kTable.end() ? std::nullopt : std::optional(found->kind);
}

Types infer_types(OpKind kind, const Signature& signature) {
  const OpInfo& op = info(kind);
  const size_t count = signature.operands.size();
  if (has(kind, kControlFlow)) fail("the type of {} depends on its blocks", op.name);
  if (op.operands < 0 ? count == 0 : std::cmp_not_equal(count, op.operands)) {
    fail("{} cannot take {} operands", op.name, count);
  }
  require_known_attributes(op, signature.attributes);
  Types types = op.rule.one != nullptr ? Types{op.rule.one(signature)} : op.rule.several(signature);
  require_within_limits(types, symbols_of(signature));
  return types;
}

std::vector<Type> infer_types(const Op& op, Symbols* symbols) {
  try {
    return unlocated_types(op, symbols);
  } catch (const Error& error) {
    throw error.at(op.source);
  }
}

}  // namespace refluent::ir
