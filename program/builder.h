// What the public ops use to append primitives to a program.
#pragma once

#include <string_view>

#include "graph/ir.h"
#include "program/program.h"

namespace refluent::ir {

/// Attributes the ops built during its life to one call by the user. Each public op opens one first. The outermost
/// wins, so an op made of other ops keeps its caller's line. If an exception ends the outermost, all that the call
/// built is taken back.
class Site {
 public:
  Site(std::string_view function, const Location& location) : Site(function, location.file_name(), location.line()) {}
  Site(std::string_view function, std::string_view file, unsigned line);
  /// Overrides any outer site. With null, the next site wins: use that around a function that the user passed in.
  explicit Site(std::shared_ptr<const Source> source);
  Site(const Site&) = delete;
  Site& operator=(const Site&) = delete;
  ~Site();

  static std::shared_ptr<const Source> current();

 private:
  std::shared_ptr<const Source> outer_;
};

/// Throws an `Error` that begins with the current site, such as "softmax at model.py:12: ".
[[noreturn]] void refuse(const std::string& reason);

/// Warns, at the current site, of something that is allowed but seldom meant.
void caution(const std::string& reason);
/// For a front end that tells these from the warnings about gradients. Without one, they go where those do.
void set_caution_handler(void (*handler)(const std::string& message));

/// Opens the public handles.
struct Access {
  static const std::shared_ptr<Graph>& graph(const Program& program) { return program.graph_; }
  static const std::shared_ptr<Graph>& graph(const Variable& variable);
  static Program program(std::shared_ptr<Graph> graph) { return Program(std::move(graph)); }
  /// The value itself; for a parameter, its first version.
  static Value* value(const Variable& variable);
  /// Exactly this value, whatever is assigned later.
  static Variable variable(const Program& program, Value* value);
  /// Like `variable`, but a parameter's first version stands for the parameter.
  static Variable handle(const Program& program, Value* value);
  static bool follows_assignments(const Variable& variable) { return variable.follows_assignments_; }
};

/// The value that an op built now would read. It is an error if the variable belongs to another program, or to a
/// block that has ended.
Value* read(const Program& program, const Variable& variable);

/// Appends a primitive to the innermost open block.
Variable emit(OpKind kind, const Variables& operands, Attributes attributes = {});
Variable emit(const Program& program, OpKind kind, const Variables& operands, Attributes attributes);
/// The same, for a primitive of several results.
Variables emit_all(OpKind kind, const Variables& operands, Attributes attributes);
/// Also sets the "sizes" attribute, and adds the operands for it.
Variable emit(const Program& program, OpKind kind, const Variables& operands, Attributes attributes,
              const Sizes& sizes);

/// Writes `sizes` into `attributes`, and appends the scalars for those that are not known to `inputs`.
void encode_sizes(const Program& program, const Sizes& sizes, Attributes& attributes, Values& inputs);
/// The "sizes" of an op.
Sizes decode_sizes(const Program& program, const Op& op);

/// A scalar constant. It is an error if the number has a fraction or a magnitude that an integer `dtype` cannot hold.
Variable scalar(const Program& program, Number number, DType dtype);

/// A key for kRandom that differs from op to op, run to run, and step to step of every open loop.
Variable fresh_random_key(const Program& program);

/// `axis`, counted from the end if negative. It is an error if there is no such axis.
int normalize_axis(int64_t axis, int rank);

/// The parameter that a variable stands for, or null.
Parameter* parameter_of(const Variable& variable);

}  // namespace refluent::ir
