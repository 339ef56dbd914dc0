#pragma once

#include <deque>

#include "lowering/arena.h"
#include "lowering/plan.h"
#include "lowering/recipe.h"

namespace refluent::execution {

/// A schedule that has been lowered with symbols for its open sizes: its steps, the strides of its values, and how long
/// each buffer lives. For any sizes that pass its guards it gives the very plan that they would have been lowered to,
/// and has only to compile the kernels that a size touches and to place the buffers.
class Blueprint {
 public:
  /// For a function with no symbols.
  Blueprint() = default;
  /// `function` is where the function has symbols. It and the schedule must outlive this.
  Blueprint(const ir::Symbols& symbols, const ir::Symbols::Places& function, const ir::Symbols::Binding& examples)
      : sizes_(symbols.with_examples(examples)), function_(&function) {}

  /// Nothing, if it is not for these inputs of the symbols.
  std::optional<Plan> bind(KernelCache& kernels, std::span<const int64_t> inputs);

 private:
  friend class PlanBuilder;

  /// The size of a buffer in the arena.
  struct Temporary {
    int buffer = 0;
    int64_t bytes = 0;
    // In place of `bytes`: the kernel that needs it, if for any at all, and for what.
    int recipe = -1;
    size_t kernels::Compiled::* need = nullptr;
  };
  struct ConstantBuffer {
    int buffer;
    Constant constant;
  };

  bool compile(KernelCache& kernels, const Numbers& numbers);
  std::vector<BufferUse> measure_buffers(const ir::Symbols::Binding& numbers) const;
  void place_constants(Plan& plan, kernels::Stream* stream) const;

  ir::Symbols sizes_;
  const ir::Symbols::Places* function_ = nullptr;

  /// With symbols among its sizes and offsets, and with recipes in place of kernels.
  Plan draft_;
  std::deque<Recipe> recipes_;
  Formulas formulas_;
  std::vector<BufferUse> buffers_;  // Without their bytes.
  std::vector<Temporary> temporaries_;
  std::vector<ConstantBuffer> constants_;
};

}  // namespace refluent::execution
