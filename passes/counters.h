// Integer scalars that a fragment advances alike, as an optimizer does the step counts of its parameters.
#pragma once

#include "passes/fragment.h"

namespace refluent::passes {

/// How a fragment gets from an argument to a result by adding constants alone, through any branches and loops.
struct Course {
  /// Two counters with the same moves that start equal are equal at each of their stops.
  ir::Integers moves;
  /// The argument, and each carry and each output of a branch or a loop on the way.
  std::vector<const ir::Value*> stops;
};

/// Nothing, if the result follows from the argument in any other way.
std::optional<Course> course_of(const ir::Value* argument, const ir::Value* result);

}  // namespace refluent::passes
