// Which slopes can be infinite or NaN. Zero times such a slope is NaN, so only these make a mask worth its cost.
#pragma once

#include <cstdint>
#include <unordered_map>

#include "graph/ir.h"

namespace refluent::ir {

/// The worst slope between the inputs and a value, as far back as a mask of elements would hold.
enum class Hazard : uint8_t {
  kNone,      // All are finite.
  kWithNan,   // One may be NaN, but only where the value is NaN too. A NaN never loses a comparison.
  kAnywhere,  // One may be infinite or NaN where the value is a number, as sqrt's is at 0.
};

/// Whether a mask of elements on the op's result gives one on its operands. Products and collectives mix too much.
bool passes_masks(const Op& op);

/// Whether every element is a constant zero.
bool is_zero(const Value* value);

class Hazards {
 public:
  /// That of the op's own slope with respect to one of its operands.
  Hazard of(const Op& op, const Value* operand);

 private:
  bool lies_in_guarded_call(const Op& op);

  std::unordered_map<const Op*, bool> is_guarded_;  // By call.
};

}  // namespace refluent::ir
