#pragma once

#include <optional>
#include <unordered_map>

#include "control_flow/control_flow.h"
#include "control_flow/hoist.h"
#include "program/builder.h"
#include "program/versions.h"

namespace refluent::ir {

/// A block that ops are being appended to. If it is destroyed unclosed, as after an error, the program forgets it.
class BlockBuilder {
 public:
  explicit BlockBuilder(const Program& program, bool is_loop = false);
  BlockBuilder(const BlockBuilder&) = delete;
  BlockBuilder& operator=(const BlockBuilder&) = delete;
  ~BlockBuilder();

  Block* block() const { return block_; }
  /// Its own state while it is open. It is an error if a block within it is open too.
  OpenBlock& innermost() const;

  /// Adds an argument. What it returns is an op's copy of it, so that every value that a user can name is one that a
  /// gradient block recomputes.
  Variable argument(const Type& type, bool weak = false) const;

  /// Sets the results, and returns the parameters that the block assigned.
  std::map<size_t, Assigned> close(const Variables& results);

 private:
  Program program_;
  Graph& graph_;
  Block* block_;
};

/// Builds a kScan or a kWhile, piece by piece. An initial value or a sequence that was built inside the body is hoisted
/// out of it when the loop is finished.
class LoopBuilder {
 public:
  explicit LoopBuilder(const Program& program)
      : program_(program), body_(program, true), hoister_(*Access::graph(program), *body_.block()) {}

  Variable index() const { return Access::variable(program_, body_.block()->arguments[0]); }
  Variable carry(const Variable& initial);
  Variable slice(const Variable& sequence);
  void update(const Variable& carry, const Variable& next);
  void output(const Variable& value);

  /// Without a length, the sequences decide it.
  LoopValues finish(OpKind kind, std::optional<Size> length, Attributes attributes);

 private:
  struct Part {
    Value* outside = nullptr;
    Variable inside;
    Value* next = nullptr;
  };

  Value* from_outside(const Variable& variable, std::string_view role);

  Program program_;
  BlockBuilder body_;
  Hoister hoister_;
  std::vector<Part> carries_;
  std::unordered_map<const Value*, size_t> carry_places_;  // By `Part::inside`.
  std::vector<Part> slices_;
  Values outputs_;
};

/// Calls a function that the user passed in, so that the ops it builds record their own lines.
template <typename Function, typename... Arguments>
auto call_user(const Function& function, const Arguments&... arguments) {
  const Site site(nullptr);
  return function(arguments...);
}

/// Appends an op that owns blocks. Its last outputs become the newest versions of the `assigned` parameters; it returns
/// the others.
Variables append_owner(const Program& program, OpKind kind, Values inputs, Attributes attributes,
                       std::vector<Block*> blocks, const std::map<size_t, Assigned>& assigned);

}  // namespace refluent::ir
