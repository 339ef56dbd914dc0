#pragma once

#include "kernels/device.h"
#include "passes/fragment.h"

namespace refluent::passes {

struct Options {
  bool simplifies = true;
  /// The calls that it has a kernel for are kept whole. With none, all are inlined.
  const kernels::Device* device = nullptr;
  /// Those of the facts, if they have any. Then every wrong size is an error, since it may be right for other inputs.
  std::shared_ptr<ir::Symbols> symbols = nullptr;
};

/// A copy of the fragment for arguments of the given types, with every size that follows from them filled in. It keeps
/// only what the results need, inlines calls and decided branches, and passes every op through an `Emitter`.
///
/// A wrong size is an error, unless it lies in a block that may never run: that block then fails if it does.
Function specialize(const Fragment& fragment, std::span<const Fact> facts, const Options& options = {});

/// The same for a function, which tidies up after a pass that edited it.
Function specialize(const ir::Graph& function, Options options = {});

/// The error for a loop whose carry changes size.
std::string carry_changed(const ir::Type& before, const ir::Type& after);

}  // namespace refluent::passes
