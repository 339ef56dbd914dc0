// Range analysis for the integers that follow a loop's index. It shows that `x[t : t + 4]` is never cut short.
#pragma once

#include <optional>
#include <unordered_map>

#include "graph/symbols.h"

namespace refluent::passes {

class Emitter;

class IndexRanges {
 public:
  explicit IndexRanges(ir::Symbols& symbols) : symbols_(symbols) {}

  void note_index(const ir::Value* index, int64_t length);
  void note_slice(const ir::Value* slice, const ir::Value* sequence);

  /// The result of a comparison, a maximum, a minimum or a difference of int64 scalars, if their ranges decide it.
  ir::Value* simplify(Emitter& emitter, const ir::Op& op);

 private:
  struct Range {
    int64_t least, greatest;
  };
  /// `scale * base + offset`. A constant has a scale of 0.
  struct Affine {
    const ir::Value* base;
    int64_t scale, offset;
  };

  std::optional<Affine> affine_of(const ir::Value* value, int depth = 0);
  /// `a + factor * b`.
  std::optional<Affine> sum(const Affine& a, const Affine& b, int64_t factor);
  Range range_of(const Affine& form);

  ir::Symbols& symbols_;
  std::unordered_map<const ir::Value*, Range> ranges_;
};

}  // namespace refluent::passes
