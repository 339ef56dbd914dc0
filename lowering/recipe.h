#pragma once

#include <variant>

#include "lowering/formulas.h"
#include "lowering/kernel_cache.h"
#include "lowering/native/translation.h"

namespace refluent::execution {

/// While it lives, a function has numbers in place of its symbols.
class WithNumbers {
 public:
  WithNumbers(const ir::Symbols::Places& function, const Numbers& numbers) : function_(function) {
    for (const auto& [place, symbol] : function_) *place = numbers(symbol);
  }
  WithNumbers(const WithNumbers&) = delete;
  WithNumbers& operator=(const WithNumbers&) = delete;
  ~WithNumbers() {
    for (const auto& [place, symbol] : function_) *place = symbol;
  }

 private:
  const ir::Symbols::Places& function_;
};

/// The work of one kernel, with symbols for its open sizes. All the steps of a blueprint that do it share the recipe.
class Recipe {
 public:
  /// For work with no symbols.
  explicit Recipe(KernelCache::Shared kernel) : kernel_(std::move(kernel)) {}
  /// `constants` are those of the region's instructions, in order.
  Recipe(kernels::Region region, std::span<const Constant* const> constants, const ir::Symbols& sizes);
  Recipe(kernels::Request request, const ir::Symbols& sizes);
  Recipe(LoopRequest request, const ir::Symbols& sizes);

  bool has_symbols() const { return !places_.empty() || !formulas_.empty(); }
  /// Whether `compile` reads the function, which must then have numbers.
  bool reads_function() const { return work_ && std::holds_alternative<LoopRequest>(*work_); }

  /// Makes `kernel` the one for these numbers. A blueprint is built around what the first kernel asks for, such as the
  /// order of its operands' axes. This is false if the new one asks for anything else.
  bool compile(KernelCache& kernels, const Numbers& numbers, const Formulas& formulas);
  const KernelCache::Shared& kernel() const { return kernel_; }

  /// The strides that the kernel of a request has for an operand, which was offered in `layout`. The outputs are
  /// counted after the inputs.
  kernels::Strides strides_of(size_t operand, const kernels::Layout& layout, ir::Symbols& sizes) const;

 private:
  using Work = std::variant<kernels::Region, kernels::Request, LoopRequest>;
  struct Demands {
    bool operator==(const Demands&) const = default;

    bool prepares = false;
    std::map<size_t, ir::Integers> axes;     // Of each operand that must lie otherwise than it was offered, outwards.
    std::optional<std::vector<int>> stacks;  // For a loop that became a kernel: the outputs that they are.
  };

  void note(ir::Integers& numbers, const ir::Symbols& sizes);
  void note(kernels::Layout& layout, const ir::Symbols& sizes);
  Demands demands() const;

  static uint64_t new_identity();

  std::unique_ptr<Work> work_;
  uint64_t identity_ = new_identity();
  ir::Symbols::Places places_;
  std::vector<std::pair<Array*, int>> formulas_;
  ir::Integers symbols_;  // Each of those in `places_`, once.
  KernelCache::Shared kernel_;
  std::optional<Demands> demands_;  // Of the first kernel.
};

}  // namespace refluent::execution
