#include "passes/pipeline.h"

#include <algorithm>
#include <array>

#include "graph/edits.h"
#include "passes/loop_passes.h"
#include "passes/specialize.h"
#include "passes/updates.h"

namespace refluent::passes {
namespace {

struct Pass {
  const char* name;
  bool (*run)(ir::Graph&);
};

constexpr std::array kPasses = {
    Pass{"split_products", split_products},
    Pass{"keep_residuals", keep_residuals},
    Pass{"merge_accumulations", merge_accumulations},
    Pass{"sink_outputs", sink_outputs},
    Pass{"hoist_inputs", hoist_inputs},
    Pass{"sum_in_loops", sum_in_loops},
    Pass{"sparse_updates", sparse_updates},
};

// Simplifying leaves dead ops, and dropping those can show that a carry never changes, which allows more of both.
Function tidy(Function function, bool simplifies) {
  constexpr int kMaxRounds = 6;
  for (int round = 0; round < kMaxRounds; ++round) {
    const size_t size = function->values.size();
    function = specialize(*function, {simplifies});
    if (function->values.size() == size) break;
    if (std::ranges::any_of(function->root()->ops, [](const ir::Op* op) { return !op->blocks.empty(); })) continue;
    ir::erase_dead_ops(*function);
    break;
  }
  return function;
}

}  // namespace

const std::vector<std::string>& pass_names() {
  static const std::vector<std::string> kNames = [] {
    std::vector<std::string> names = {"symbolic_sizes", "simplify"};
    for (const Pass& pass : kPasses) names.emplace_back(pass.name);
    // These two happen as the function is lowered.
    names.insert(names.end(), {"fuse", "update_in_place"});
    return names;
  }();
  return kNames;
}

Function optimize(const Fragment& fragment, std::span<const Fact> facts, const std::set<std::string>& disabled,
                  const kernels::Device* device, std::shared_ptr<ir::Symbols> symbols) {
  const bool simplifies = !disabled.contains("simplify");
  Function function =
      tidy(specialize(fragment, facts, {simplifies, disabled.contains("fuse") ? nullptr : device, std::move(symbols)}),
           simplifies);
  for (const Pass& pass : kPasses) {
    if (!disabled.contains(pass.name) && pass.run(*function)) function = tidy(std::move(function), simplifies);
  }
  return function;
}

}  // namespace refluent::passes
