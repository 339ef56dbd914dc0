#pragma once

#include <map>
#include <optional>
#include <span>
#include <unordered_map>

#include "kernels/native/routine.h"

namespace refluent::kernels::native {

class Builder;

/// A node, read as some type of its size.
struct Value {
  bool valid() const { return node != kNone; }
  Value as(Element element) const { return {builder, node, {element, type.lanes}}; }
  Value bits() const { return as(integer_like(type.element)); }

  Builder* builder = nullptr;
  int node = kNone;
  Type type = {};
};
using Values = std::vector<Value>;

/// One element of a node.
struct Lane {
  bool operator==(const Lane&) const = default;

  int node = kNone;
  int lane = 0;
};

struct Address {
  Address operator+(int64_t more) const { return {base, bytes + more, index}; }

  Value base;
  int64_t bytes = 0;
  Value index = {};  // In elements.
};

/// Appends to a routine. Equal nodes are merged, and whatever is not a statement costs nothing unless one needs it.
class Builder {
 public:
  explicit Builder(const Target& target);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  const Target& target() const { return target_; }
  const Node& node(int number) const { return routine_.nodes[number]; }
  size_t size() const { return routine_.nodes.size(); }
  Value value(int number) { return {this, number, node(number).type}; }
  int block() const { return block_; }

  /// The result has the type of the last operand.
  Value emit(Operation operation, std::initializer_list<Value> operands, int64_t immediate = 0);
  Value convert(Value x, Element to);
  Value compare(Relation relation, Value a, Value b);
  /// A mask of either width will do, here and in `any`.
  Value select(Value mask, Value a, Value b);
  Value any(Value mask);

  Value word(int64_t number);
  /// The same bits in every lane.
  Value splat(Type type, uint64_t bits);
  Value number(Type type, double number);
  /// The bits of a constant's lane.
  std::optional<uint64_t> constant_in(Lane lane) const;
  /// Those that all lanes of a constant have.
  std::optional<uint64_t> constant_in(Value value) const;

  /// A vector of these lanes, whose nodes all have elements of that size. Any further lanes hold anything.
  Value gather(Element element, std::span<const Lane> lanes);

  Value pointer(int64_t place);
  /// Memory in the frame.
  Address allocate(int64_t bytes);
  /// Without a count, these take every lane. A count is from 1 to the number of lanes.
  Value read(Type type, const Address& address, Value count = {}, Access access = Access::kAdjacent);
  Value load(Type type, const Address& address, Value count = {}, Access access = Access::kAdjacent);
  void store(Value value, const Address& address, Value count = {}, Access access = Access::kAdjacent);

  void pin(Value value);
  void call(Callback callback);
  Value escape(Value a, Relation relation, Value b, Callback callback);
  void poll_with(Callback callback);

  /// `step` makes the next carries. Gives the last ones.
  Values loop(Value limit, const Values& initial, bool has_flag, const std::function<Values(const Values&)>& step);
  /// `side` is called with true and with false, and gives values of the same types.
  Values branch(Value word, const std::function<Values(bool)>& side);

  /// What `build` appends runs once, before the outermost loop or branch that is open.
  void at_start(const std::function<void()>& build);

  Routine finish() && { return std::move(routine_); }

  /// That of the next nodes.
  int origin = 0;

 private:
  struct Likeness {
    size_t operator()(const Node& node) const;
    bool operator()(const Node& a, const Node& b) const;
  };

  Value add(Node node);
  Value joined(Type type);
  int enter(bool is_loop);
  int intern(const Units& units);
  Value vector(Type type, const Units& units);
  Value shuffle(Type type, Value a, Value b, const Units& pattern);
  Value simplified(Operation operation, Value a, Value b);
  Node access(Operation operation, Type type, const Address& address, Value count, Access access) const;
  int add_callback(Callback callback);

  Target target_;
  Routine routine_;
  int block_ = 0;
  std::unordered_map<Node, int, Likeness, Likeness> merged_;
  std::map<Units, int> constants_;
};

inline Value operator+(Value a, Value b) { return a.builder->emit(Operation::kAdd, {a, b}); }
inline Value operator-(Value a, Value b) { return a.builder->emit(Operation::kSubtract, {a, b}); }
inline Value operator*(Value a, Value b) { return a.builder->emit(Operation::kMultiply, {a, b}); }
inline Value operator/(Value a, Value b) { return a.builder->emit(Operation::kDivide, {a, b}); }
inline Value operator&(Value a, Value b) { return a.builder->emit(Operation::kAnd, {a, b}).as(a.type.element); }
inline Value operator|(Value a, Value b) { return a.builder->emit(Operation::kOr, {a, b}).as(a.type.element); }
inline Value operator^(Value a, Value b) { return a.builder->emit(Operation::kXor, {a, b}).as(a.type.element); }
inline Value operator~(Value a) { return a ^ a.builder->splat(a.type, ~uint64_t{0}); }
inline Value operator<<(Value a, int bits) { return a.builder->emit(Operation::kShiftLeft, {a}, bits); }
inline Value operator>>(Value a, int bits) { return a.builder->emit(Operation::kShiftRight, {a}, bits); }
inline Value operator<(Value a, Value b) { return a.builder->compare(Relation::kLess, a, b); }
inline Value operator<=(Value a, Value b) { return a.builder->compare(Relation::kLessEqual, a, b); }
inline Value equal(Value a, Value b) { return a.builder->compare(Relation::kEqual, a, b); }
inline Value is_nan(Value a) { return a.builder->compare(Relation::kNotEqual, a, a); }
inline Value select(Value mask, Value a, Value b) { return a.builder->select(mask, a, b); }
inline Value multiply_add(Value a, Value b, Value c) { return a.builder->emit(Operation::kMultiplyAdd, {a, b, c}); }
inline Value multiply_subtract(Value a, Value b, Value c) {
  return a.builder->emit(Operation::kMultiplySubtract, {a, b, c});
}
/// A number of the other's type.
inline Value like(Value other, double number) { return other.builder->number(other.type, number); }
inline Value sign_of(Value x) { return x & like(x, -0.0); }
inline Value magnitude(Value x) { return x.builder->emit(Operation::kAndNot, {like(x, -0.0), x}); }
inline Value negated(Value x) { return is_float(x.type.element) ? x ^ like(x, -0.0) : like(x, 0) - x; }

}  // namespace refluent::kernels::native
