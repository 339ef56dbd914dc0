#include "passes/op_set.h"

#include <string_view>

#include "base/random.h"

namespace refluent::passes {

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
  if (ops_.empty()) return nullptr;
  for (auto [entry, end] = ops_.equal_range(hash(kind, inputs, attributes)); entry != end; ++entry) {
    ir::Op* op = entry->second;
    if (op->kind == kind && op->inputs == inputs && op->attributes == attributes) return op;
  }
  return nullptr;
}

}  // namespace refluent::passes
