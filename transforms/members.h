#pragma once

#include <optional>

#include "control_flow/block_builder.h"
#include "transforms/vmap.h"

namespace refluent::ir {

/// A function of one member of a batch, while it is built. It is built as the step of a scan over the members, which
/// says what it means, and `finish` replaces that scan by ops on the whole batch.
class Members {
 public:
  explicit Members(const Program& program) : program_(program), loop_(program) {}

  Variable index() const { return loop_.index(); }
  /// One slice along axis 0.
  Variable member_of(const Variable& batch) { return loop_.slice(batch); }

  struct Results {
    Variables stacks;
    /// Each result itself, if it is the same for all members. Otherwise it is not valid.
    Variables shared;
  };
  Results finish(const Variables& results, const Size& count);

 private:
  Program program_;
  LoopBuilder loop_;
};

/// `vmap`, for a front end that learns what the results are only from the function. `options.out_axes` is read last.
Variables map_members(const Program& program, const Function& function, const Variables& arguments,
                      const VmapOptions& options);

}  // namespace refluent::ir
