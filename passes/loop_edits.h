// Edits that the loop passes share. They leave dead ops and stale captures, which `specialize` then tidies.
#pragma once

#include <functional>
#include <unordered_map>

#include "graph/edits.h"
#include "passes/emitter.h"
#include "passes/small_loops.h"

namespace refluent::passes {

using ir::Replacements;

/// No pass makes one loop store more than this.
inline constexpr int64_t kStackBudgetBytes = int64_t{256} << 20U;

/// Whether a pass may stack more of a loop's values.
inline bool may_store(const ir::Loop& loop) { return !loop.recompute && !loop.chunks; }

/// The bytes of a value at each of `steps`, as a size.
int64_t stack_bytes(ir::Symbols& symbols, const ir::Value* value, int64_t steps = 1);

/// A scan of known length, in the midst of being edited.
struct ScanEdit {
  ir::LoopEditor editor() const { return {graph, op}; }
  ir::Symbols& symbols() const { return symbols_of(graph); }
  /// Whether a product costs so little in the loop that moving it out would only add stores.
  bool keeps(const ir::Op& product) const { return is_compiled && is_tiny_product(product, symbols()); }

  ir::Graph& graph;
  ir::Op& op;
  Emitter& outside;          // Appends just before or just after the scan.
  Replacements& after_scan;  // For the scan's outputs.
  bool is_compiled;          // It will be machine code.
};

enum class Side : uint8_t { kBefore, kAfter };

/// Edits each scan of two or more steps that is not a recompute boundary, inner ones first. True if any edit was.
bool edit_scans(ir::Graph& graph, Side side, bool compiles_loops, const std::function<bool(const ScanEdit&)>& edit);

}  // namespace refluent::passes
