#pragma once

#include "backward/cotangent.h"
#include "program/builder.h"

namespace refluent::ir {

/// The length of a kScan, or the count that a kWhile gives.
Size steps_taken(const Program& program, const Op& loop);

/// Builds the outputs of `loop` again, as a scan over chunks of about the square root of its steps, and a scan over the
/// steps left over. `given` stands for the loop's carries, sequences and captures, in that order.
/// The results serve only to be seeded with `cotangents`, which a step may work out for itself instead.
Values repeat_in_chunks(const Program& program, const Op& loop, const Variables& given,
                        const std::vector<Cotangent>& cotangents);

}  // namespace refluent::ir
