#include "passes/index_ranges.h"

#include <algorithm>
#include <utility>

#include "passes/emitter.h"
#include "passes/size_folding.h"

namespace refluent::passes {
namespace {

using ir::Value;
using enum ir::OpKind;

constexpr int kMaxDepth = 8;

// No sum or product of a few such numbers wraps around.
bool is_modest(int64_t size, ir::Symbols& symbols) {
  constexpr int64_t kLimit = int64_t{1} << 30U;
  return symbols.less(size, kLimit) && symbols.less(-kLimit, size);
}

}  // namespace

void IndexRanges::note_index(const Value* index, int64_t length) {
  if (length != 0 && is_modest(length, symbols_)) ranges_[index] = {0, symbols_.sum(length, -1)};
}

void IndexRanges::note_slice(const Value* slice, const Value* sequence) {
  if (slice->type != ir::Type{DType::kInt64, {}} || !sequence->type.is_static() || sequence->type.shape[0] == 0) return;
  if (const Array* numbers = constant_of(sequence)) {
    const auto [least, greatest] = std::ranges::minmax(numbers->values<int64_t>());
    if (std::in_range<int32_t>(least) && std::in_range<int32_t>(greatest)) ranges_[slice] = {least, greatest};
  } else if (const std::optional<Affine> form = affine_of(sequence)) {
    const Range range = range_of(*form);
    if (is_modest(range.least, symbols_) && is_modest(range.greatest, symbols_)) ranges_[slice] = range;
  }
}

std::optional<IndexRanges::Affine> IndexRanges::affine_of(const Value* value, int depth) {
  const ir::Op* op = value->op;
  if (op != nullptr && op->kind == kIota && value->type.is_static()) note_index(value, value->type.shape[0]);
  if (ranges_.contains(value)) return Affine{value, 1, 0};
  if (op == nullptr || depth == kMaxDepth) return std::nullopt;
  if (value->type.rank() == 0 && (op->kind == kConstant || op->kind == kSize)) {
    const int64_t size = *known_size(value, symbols_);
    return is_modest(size, symbols_) ? std::optional(Affine{nullptr, 0, size}) : std::nullopt;
  }
  if (op->kind != kAdd && op->kind != kSubtract && op->kind != kMultiply) return std::nullopt;
  std::optional<Affine> a = affine_of(op->inputs[0], depth + 1);
  std::optional<Affine> b = a ? affine_of(op->inputs[1], depth + 1) : std::nullopt;
  if (!b) return std::nullopt;
  if (op->kind != kMultiply) return sum(*a, *b, op->kind == kAdd ? 1 : -1);
  if (b->scale != 0) std::swap(a, b);
  return b->scale != 0 ? std::nullopt : sum({nullptr, 0, 0}, *a, b->offset);
}

std::optional<IndexRanges::Affine> IndexRanges::sum(const Affine& a, const Affine& b, int64_t factor) {
  if (a.scale != 0 && b.scale != 0 && a.base != b.base) return std::nullopt;
  const Affine total{a.scale != 0 ? a.base : b.base, symbols_.sum(a.scale, symbols_.product(b.scale, factor)),
                     symbols_.sum(a.offset, symbols_.product(b.offset, factor))};
  return is_modest(total.scale, symbols_) && is_modest(total.offset, symbols_) ? std::optional(total) : std::nullopt;
}

IndexRanges::Range IndexRanges::range_of(const Affine& form) {
  if (form.scale == 0) return {form.offset, form.offset};
  const auto at = [&](int64_t base) { return symbols_.sum(symbols_.product(base, form.scale), form.offset); };
  const Range& base = ranges_.at(form.base);
  return symbols_.less(form.scale, 0) ? Range{at(base.greatest), at(base.least)}
                                      : Range{at(base.least), at(base.greatest)};
}

Value* IndexRanges::simplify(Emitter& emitter, const ir::Op& op) {
  constexpr std::array kDecided = {kLess, kLessEqual, kMaximum, kMinimum, kSubtract};
  const auto is_index = [](const Value* value) {
    return value->type.dtype == DType::kInt64 && value->type.rank() == 0;
  };
  if (ranges_.empty() || std::ranges::count(kDecided, op.kind) == 0 || !std::ranges::all_of(op.inputs, is_index))
    return nullptr;
  const std::optional<Affine> a = affine_of(op.inputs[0]);
  const std::optional<Affine> b = a ? affine_of(op.inputs[1]) : std::nullopt;
  const std::optional<Affine> difference = b ? sum(*a, *b, -1) : std::nullopt;
  if (!difference) return nullptr;
  if (op.kind == kSubtract) return difference->scale == 0 ? emitter.size(difference->offset) : nullptr;
  const auto [least, greatest] = range_of(*difference);
  const bool is_below = symbols_.less(greatest, op.kind == kLess ? 0 : 1);
  if (!is_below && symbols_.less(least, op.kind == kLessEqual ? 1 : 0)) return nullptr;
  if (op.kind == kLess || op.kind == kLessEqual) return emitter.constant(Array::scalar(is_below));
  return op.inputs[is_below == (op.kind == kMinimum) ? 0 : 1];
}

}  // namespace refluent::passes
