#pragma once

#include <array>
#include <unordered_map>

#include "graph/ir.h"

namespace refluent::passes {

/// Finds an op without blocks by what it computes.
class OpSet {
 public:
  void insert(ir::Op* op);
  ir::Op* find(ir::OpKind kind, const ir::Values& inputs, const ir::Attributes& attributes) const;

 private:
  static size_t hash(ir::OpKind kind, const ir::Values& inputs, const ir::Attributes& attributes);

  // Most ops are filed under the id of their newest operand, counted from `first_id_`. That is memory which was just
  // used, where a hash would miss the cache in a large program. The rest, and those that find no room, are hashed.
  int first_id_ = -1;
  std::vector<std::array<ir::Op*, 4>> by_operand_;
  std::unordered_multimap<size_t, ir::Op*> ops_;
};

}  // namespace refluent::passes
