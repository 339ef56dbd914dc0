#include "passes/pipeline.h"

#include <algorithm>
#include <array>

#include "graph/edits.h"
#include "passes/chunk_logits.h"
#include "passes/loop_passes.h"
#include "passes/narrow_floats.h"
#include "passes/narrow_slices.h"
#include "passes/repeat_elementwise.h"
#include "passes/specialize.h"
#include "passes/updates.h"

namespace refluent::passes {
namespace {

struct Pass {
  const char* name;
  bool (*run)(ir::Graph&, bool compiles_loops);
};

template <bool (*kRun)(ir::Graph&)>
bool on_any_device(ir::Graph& function, bool /*compiles_loops*/) {
  return kRun(function);
}

constexpr std::array kPasses = {
    Pass{"merge_loops", on_any_device<merge_loops>},
    Pass{"split_products", split_products},
    Pass{"keep_residuals", on_any_device<keep_residuals>},
    Pass{"merge_accumulations", merge_accumulations},
    Pass{"sink_outputs", sink_outputs},
    Pass{"hoist_inputs", hoist_inputs},
    Pass{"sum_in_loops", on_any_device<sum_in_loops>},
    Pass{"narrow_slices", on_any_device<narrow_slices>},
    Pass{"sparse_updates", on_any_device<sparse_updates>},
    Pass{"chunk_logits", on_any_device<chunk_logits>},
    Pass{"repeat_elementwise", on_any_device<repeat_elementwise>},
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
    std::vector<std::string> names = {"share_counters", "symbolic_sizes", "simplify"};
    for (const Pass& pass : kPasses) names.emplace_back(pass.name);
    // These happen as the function is lowered.
    names.insert(names.end(), {"fuse", "update_in_place", "native"});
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
  const bool compiles_loops = device != nullptr && device->native_target().vector_bytes > 0;
  for (const Pass& pass : kPasses) {
    if (!disabled.contains(pass.name) && pass.run(*function, compiles_loops))
      function = tidy(std::move(function), simplifies);
  }
  if (device != nullptr) widen_narrow_floats(*function, *device);
  return function;
}

}  // namespace refluent::passes
