#include "kernels/cpu/regions/operations.h"

#include "kernels/native/elementwise.h"

namespace refluent::kernels::cpu {
namespace {

using enum ir::OpKind;

class Selector {
 public:
  Selector(const Region& region, const TileLayout& layout, bool generates_code)
      : region_(region),
        generates_code_(generates_code),
        uses_(region.inputs.size() + region.instructions.size()),
        kinds_(uses_.size(), kConstant) {
    for (const Region::Instruction& instruction : region.instructions) {
      for (const int operand : instruction.operands) {
        if (operand >= 0) ++uses_[operand];
      }
    }
    for (const Region::Output& output : region.outputs) ++uses_[output.value];

    for (size_t i = 0; i < region.inputs.size(); ++i) {
      operations_.push_back({region.inputs[i].dtype, form_of(layout.arrays[i].pitch), layout.arrays[i].is_fixed});
    }
    for (const Region::Instruction& instruction : region.instructions) add(instruction, layout.repeats);
  }

  std::vector<Operation> finish() {
    for (const Region::Output& output : region_.outputs) operations_[output.value].is_needed = true;
    for (size_t value = operations_.size(); value-- > 0;) {
      if (!operations_[value].is_needed) continue;
      for (const int operand : operations_[value].operands) operations_[operand].is_needed = true;
    }
    return std::move(operations_);
  }

 private:
  void add(const Region::Instruction& instruction, bool repeats) {
    Operation operation{.dtype = instruction.dtype, .is_fixed = repeats};
    for (const int operand : instruction.operands) {
      if (operand < 0) continue;
      operation.operands.push_back(operand);
      operation.form = static_cast<Form>(operation.form | operations_[operand].form);
      operation.is_fixed = operation.is_fixed && operations_[operand].is_fixed;
    }
    ir::OpKind kind = instruction.kind;
    if (kind == kPow && is_two(operation.operands[1])) {
      kind = kMultiply;
      ++uses_[operation.operands[1] = operation.operands[0]];
    }
    if (generates_code_ && kind != kConstant &&
        native::has_vector_code(kind, operations_[operation.operands.back()].dtype, operation.dtype)) {
      operation.native = kind;
    } else if (kind != kConstant && !join(kind, operation)) {
      kinds_[operations_.size()] = kind;
      const DType operand = operations_[operation.operands.back()].dtype;
      operation.run = vector_op(kind, operand, operation.dtype);
      if (operation.run == nullptr) operation.loop = reference::elementwise_loop(kind, operand, operation.dtype);
    }
    operations_.push_back(std::move(operation));
  }

  bool is_two(size_t value) const {
    if (value < region_.inputs.size()) return false;
    const Region::Instruction& instruction = region_.instructions[value - region_.inputs.size()];
    return instruction.kind == kConstant && instruction.constant.item<double>() == 2;
  }

  /// Makes `outer` compute some of its operands too, if there is code for that.
  bool join(ir::OpKind kind, Operation& outer) const {
    if (outer.dtype != DType::kFloat32 || outer.operands.size() < 2) return false;
    const auto is_joinable = [&](int value) {
      const Operation& inner = operations_[value];
      return kinds_[value] != kConstant && inner.operands.size() == 2 && inner.form == outer.form &&
             inner.is_fixed == outer.is_fixed && operations_[inner.operands[0]].dtype == DType::kFloat32;
    };
    const auto become = [&](TileStep::Function run, int inner, std::vector<int> rest) {
      if (run == nullptr) return false;
      outer.run = run;
      outer.operands = operations_[inner].operands;
      outer.operands.insert(outer.operands.end(), rest.begin(), rest.end());
      return true;
    };
    const int a = outer.operands[0];
    const int b = outer.operands[1];
    // To compare again costs less than to read a comparison back, so it may have other uses.
    if (kind == kWhere) return is_joinable(a) && become(selection(kinds_[a]), a, {b, outer.operands[2]});
    const bool joins_a = uses_[a] == 1 && is_joinable(a);
    const bool joins_b = uses_[b] == 1 && is_joinable(b);
    if (joins_a && joins_b && kinds_[a] == kMultiply && kinds_[b] == kMultiply) {
      return become(combined_products(kind), a, operations_[b].operands);
    }
    return (joins_a && become(chained_op(kinds_[a], kind, false), a, {b})) ||
           (joins_b && become(chained_op(kinds_[b], kind, true), b, {a}));
  }

  const Region& region_;
  bool generates_code_;
  std::vector<int> uses_;
  std::vector<ir::OpKind> kinds_;  // kConstant for any value that is not one plain op.
  std::vector<Operation> operations_;
};

}  // namespace

std::vector<Operation> select_operations(const Region& region, const TileLayout& layout, bool generates_code) {
  return Selector(region, layout, generates_code).finish();
}

}  // namespace refluent::kernels::cpu
