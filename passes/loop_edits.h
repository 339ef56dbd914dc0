// Edits that the loop passes share. They leave dead ops and stale captures, which `specialize` then tidies.
#pragma once

#include <functional>
#include <unordered_map>

#include "graph/edits.h"
#include "passes/emitter.h"

namespace refluent::passes {

using ir::Replacements;

/// No pass makes one loop store more than this.
inline constexpr double kStackBudgetBytes = 256.0 * 1024 * 1024;

/// Whether a pass may stack more of a loop's values.
inline bool may_store(const ir::Loop& loop) { return !loop.recompute && !loop.chunks; }

/// The bytes of a value at each of `steps`.
double stack_bytes(const ir::Value* value, int64_t steps);

bool is_stacked(const ir::Loop& loop, const ir::Value* value);

/// How often each value is used by the ops and results of a block, and of the blocks within it.
std::unordered_map<const ir::Value*, int> count_uses(const ir::Block& block);

/// A scan of known length, in the midst of being edited.
struct ScanEdit {
  ir::Graph& graph;
  ir::Op& op;
  Emitter& outside;          // Appends just before or just after the scan.
  Replacements& after_scan;  // For the scan's outputs.
};

enum class Side : uint8_t { kBefore, kAfter };

/// Edits each scan of two or more steps that is not a recompute boundary, inner ones first. True if any edit was.
bool edit_scans(ir::Graph& graph, Side side, const std::function<bool(const ScanEdit&)>& edit);

}  // namespace refluent::passes
