#pragma once

#include <unordered_map>

#include "passes/emitter.h"

namespace refluent::passes {

/// Knows which values of a block are zero outside the rows that some scatters pick, as an embedding's gradient is. What
/// only those rows can change is then computed for them alone.
class PickedRows {
 public:
  explicit PickedRows(Emitter& emitter) : emitter_(emitter) {}

  /// Takes the block's ops of one result, in order. For `where(sparse, x, base)` it gives a kSetAt of the base, and for
  /// a sum over a sparse value's rows the sum of those that are picked. Otherwise null.
  ir::Value* visit(const ir::Op& op);

 private:
  using Scatters = std::vector<const ir::Op*>;

  const Scatters* scatters_of(const ir::Value* operand, const ir::Op& op) const;
  std::optional<Scatters> nonzero_rows(const ir::Op& op) const;

  Emitter& emitter_;
  std::unordered_map<const ir::Value*, Scatters> sparse_;
};

/// Where many elements are picked, a dense pass is as quick, and fuses with its neighbours.
bool picks_few(std::span<const ir::Op* const> scatters, ir::Symbols& symbols);

}  // namespace refluent::passes
