#pragma once

#include <list>

#include "executor/context.h"
#include "graph/symbols.h"
#include "lowering/lower.h"

namespace refluent::execution {

/// The overwrites of a fragment, for a function that has the same arguments and results.
Overwrites overwrites_in(const ir::Graph& function, const passes::Fragment& fragment, const Overwrites& overwrites);

/// A fragment that has been optimised, fused and scheduled with symbols for its open sizes. It is lowered with them
/// too, to one of a few blueprints, so a plan for new sizes only needs kernels and an arena.
///
/// The sizes that it was made with have no other say in that plan, so a result never depends on what ran before.
class GenericPlan {
 public:
  GenericPlan(Context& context, const passes::Fragment& fragment, std::span<const passes::Fact> facts,
              std::shared_ptr<ir::Symbols> symbols, const Overwrites& overwrites);

  /// Nothing, if it is not for these inputs of the symbols.
  std::optional<ir::Symbols::Binding> match(std::span<const int64_t> inputs) const { return symbols_->bind(inputs); }
  /// Nothing, if the fragment needs its sizes as numbers: because one is wrong, or depends on the data, or is computed
  /// in a way that symbols cannot follow.
  std::optional<Plan> bind(Context& context, std::span<const int64_t> inputs, const ir::Symbols::Binding& numbers);

 private:
  std::shared_ptr<ir::Symbols> symbols_;
  passes::Function function_;
  Schedule schedule_;
  ir::Symbols::Places places_;
  std::list<Blueprint> blueprints_;  // The last that served comes first.
};

}  // namespace refluent::execution
