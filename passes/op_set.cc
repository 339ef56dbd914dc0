#include "passes/op_set.h"

#include <algorithm>
#include <string_view>

#include "base/random.h"

namespace refluent::passes {
namespace {

int newest_id(const ir::Values& inputs) {
  return inputs.empty() ? -1 : std::ranges::max(inputs, {}, &ir::Value::id)->id;
}

}  // namespace

void OpSet::insert(ir::Op* op) {
  if (first_id_ < 0) first_id_ = op->output()->id;
  if (const int place = newest_id(op->inputs) - first_id_; place >= 0) {
    if (place >= std::ssize(by_operand_)) by_operand_.resize(place + 1);
    const auto room = std::ranges::find(by_operand_[place], nullptr);
    if (room != by_operand_[place].end()) {
      *room = op;
      return;
    }
  }
  ops_.emplace(hash(op->kind, op->inputs, op->attributes), op);
}

size_t OpSet::hash(ir::OpKind kind, const ir::Values& inputs, const ir::Attributes& attributes) {
  // Large constants are told apart by their start, and compared whole only if that matches.
  constexpr size_t kHashedBytes = 256;
  auto state = static_cast<uint64_t>(kind);
  const auto mix = [&](uint64_t word) { state = ir::scramble(state + 1) ^ word; };
  for (const ir::Value* input : inputs) mix(input->id);
  for (const auto& [name, attribute] : attributes.entries) {
    if (const auto* number = std::get_if<int64_t>(&attribute)) mix(*number);
    if (const auto* numbers = std::get_if<ir::Integers>(&attribute)) std::ranges::for_each(*numbers, mix);
    if (const auto* array = std::get_if<Array>(&attribute)) {
      const auto* bytes = reinterpret_cast<const char*>(array->bytes());
      mix(std::hash<std::string_view>()({bytes, std::min(array->byte_size(), kHashedBytes)}));
    }
  }
  return ir::scramble(state);
}

ir::Op* OpSet::find(ir::OpKind kind, const ir::Values& inputs, const ir::Attributes& attributes) const {
  if (first_id_ < 0) return nullptr;
  const auto matches = [&](const ir::Op* op) {
    return op->kind == kind && op->inputs == inputs && op->attributes == attributes;
  };
  if (const int place = newest_id(inputs) - first_id_; place >= 0) {
    if (place >= std::ssize(by_operand_)) return nullptr;
    for (ir::Op* op : by_operand_[place]) {
      if (op == nullptr || matches(op)) return op;
    }
  }
  for (auto [entry, end] = ops_.equal_range(hash(kind, inputs, attributes)); entry != end; ++entry) {
    if (matches(entry->second)) return entry->second;
  }
  return nullptr;
}

}  // namespace refluent::passes
