// What a function in Paddle's lowering tables is given.
#pragma once

#include <span>

#include "interop/lowering.h"
#include "interop/paddle/model.h"

namespace refluent::importers::paddle {

/// Runs blocks of ops, which pass values by name and may write a name many times.
class Importer {
 public:
  /// The writes of one step of a loop to an array from outside it, which are stored once the loop has ended.
  struct Writes {
    const ir::Block* body = nullptr;
    Variables indices = {};
    Variables items = {};
  };

  Importer(const std::vector<Block>& all_blocks, std::string file) : blocks(all_blocks), file_(std::move(file)) {}

  void run(size_t block);
  /// The latest value of a name. It is an error if there is none.
  Variable find(const std::string& name) const;
  /// The declaration that the running block sees.
  const Declaration& declaration(const std::string& name) const;

  const std::vector<Block>& blocks;
  Program program;
  Facts facts{program};
  std::map<std::string, Variable> values;
  std::map<std::string, Writes> growing_arrays;
  std::map<int64_t, Variable> fetches;

 private:
  void lower(const Operation& op);

  std::string file_;
  std::vector<size_t> running_;
};

/// An operation. A slot is named as Paddle names it.
struct Node : Attributes {
  /// The one value in a slot. It is an error if there is none.
  Variable operator[](std::string_view slot) const { return importer.find(name_in(op.inputs, slot)); }
  Variable x() const { return (*this)["X"]; }
  bool given(std::string_view slot) const { return op.inputs.contains(slot); }
  /// Not valid, if the slot is empty.
  Variable maybe(std::string_view slot) const { return given(slot) ? (*this)[slot] : Variable(); }
  Variables list(std::string_view slot) const;
  /// The integers in the first of these slots that is filled, or else in the attribute.
  Sizes sizes(std::initializer_list<std::string_view> slots, std::string_view attribute) const;
  /// One number, from a slot or else from an attribute.
  Operand number(std::string_view slot, std::string_view attribute, double fallback) const;
  /// An axis of `of`, from a slot that must be constant or else from the attribute "axis".
  int axis(const Variable& of, int64_t fallback, std::string_view slot = "") const;
  /// The element type that an attribute gives, unless it is absent or -1.
  DType dtype(std::string_view attribute, DType fallback) const;

  static const std::string& name_in(const Slots& slots, std::string_view slot);
  static Names names_in(const Slots& slots, std::string_view slot);

  const Operation& op;
  Importer& importer;
  Program program;
  Facts& facts;
};

/// A rule lists the input slots that it reads among its attributes. Its results go to the output slots in the order
/// Out, Output, Y, Result, outputs, Indices, State.
using Table = std::span<const Rule<Node>>;

// The tables, a file each.
Table math_rules();
Table array_rules();
Table layer_rules();
Table control_flow_rules();

/// Every table's rules, by op.
const std::map<std::string, const Rule<Node>*>& rules();

}  // namespace refluent::importers::paddle
