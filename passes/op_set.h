#pragma once

#include <unordered_map>

#include "graph/ir.h"

namespace refluent::passes {

/// Finds an op without blocks by what it computes.
class OpSet {
 public:
  void insert(ir::Op* op) { ops_.emplace(hash(op->kind, op->inputs, op->attributes), op); }

  ir::Op* find(ir::OpKind kind, const ir::Values& inputs, const ir::Attributes& attributes) const;

 private:
  static size_t hash(ir::OpKind kind, const ir::Values& inputs, const ir::Attributes& attributes);

  std::unordered_multimap<size_t, ir::Op*> ops_;
};

}  // namespace refluent::passes
