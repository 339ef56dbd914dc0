#include "executor/generic_plan.h"

#include <algorithm>

#include "base/error.h"
#include "lowering/plannable.h"
#include "passes/pipeline.h"

namespace refluent::execution {

Overwrites overwrites_in(const ir::Graph& function, const passes::Fragment& fragment, const Overwrites& overwrites) {
  if (overwrites.empty()) return {};
  std::unordered_map<const ir::Value*, const ir::Value*> copies;
  for (const ir::Value* argument : function.root()->arguments) copies[fragment.arguments[argument->index]] = argument;
  Overwrites found;
  for (const auto& [result, argument] : overwrites) {
    if (copies.contains(argument)) found[result] = copies[argument];
  }
  return found;
}

GenericPlan::GenericPlan(Context& context, const passes::Fragment& fragment, std::span<const passes::Fact> facts,
                         std::shared_ptr<ir::Symbols> symbols, const Overwrites& overwrites)
    : symbols_(std::move(symbols)) {
  try {
    passes::Function function =
        passes::optimize(fragment, facts, context.disabled_passes, context.device.get(), symbols_);
    const ir::Block& root = *function->root();
    if (!std::ranges::all_of(root.ops, [](const ir::Op* op) { return is_plannable(*op); })) return;
    schedule_ = make_schedule(passes::fragment_of(*function, root), overwrites_in(*function, fragment, overwrites),
                              context.fuses());
    function_ = std::move(function);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kMemory) throw;
    return;  // Planning with numbers either succeeds, or says what is wrong in terms that the user knows.
  }
  places_ = symbols_->places_in(*function_);
}

std::optional<Plan> GenericPlan::bind(Context& context, std::span<const int64_t> inputs,
                                      const ir::Symbols::Binding& numbers) {
  constexpr size_t kMostBlueprints = 16;
  if (!function_) return std::nullopt;
  try {
    for (auto blueprint = blueprints_.begin(); blueprint != blueprints_.end(); ++blueprint) {
      std::optional<Plan> plan = blueprint->bind(*context.compiled, inputs);
      if (!plan) continue;
      blueprints_.splice(blueprints_.begin(), blueprints_, blueprint);
      return plan;
    }
    std::list<Blueprint> made;
    lower(*context.compiled, schedule_, made.emplace_back(*symbols_, places_, numbers));
    if (blueprints_.size() == kMostBlueprints) blueprints_.pop_back();
    blueprints_.splice(blueprints_.begin(), made);
    return blueprints_.front().bind(*context.compiled, inputs);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kMemory) throw;
    return std::nullopt;  // As when optimising fails.
  }
}

}  // namespace refluent::execution
