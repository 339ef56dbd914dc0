#include "graph/type_rules.h"

#include <numeric>

#include "graph/messages.h"

namespace refluent::ir {

Shape broadcast_shapes(const Shape& a, const Shape& b, Symbols* symbols) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape shape = a.size() < b.size() ? b : a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    int64_t& size = shape[shape.size() - shorter.size() + i];
    if (shorter[i] == 1 || shorter[i] == size) continue;
    if (size == 1 || size == kUnknown) {
      size = shorter[i];
    } else if (shorter[i] != kUnknown && or_numbers(symbols).equal(size, shorter[i])) {
      size = std::max(size, shorter[i]);  // A number says more than a symbol.
    } else if (shorter[i] != kUnknown) {
      fail("the shapes {} and {} do not broadcast", refluent::to_string(a), refluent::to_string(b));
    }
  }
  return shape;
}

namespace rules {
namespace {

using refluent::to_string;

int axis_of(const Signature& op, const Type& type) {
  const int64_t axis = op.attributes.integer("axis");
  if (axis < 0 || axis >= type.rank()) fail("{} has no axis {}", to_string(type), axis);
  return static_cast<int>(axis);
}

Shape sizes_of(const Signature& op, size_t count) {
  Shape sizes = rules::sizes_of(op);
  if (sizes.size() != count) fail("it needs {} sizes, not {}", count, sizes.size());
  return sizes;
}

void require_indices(const Type& type) {
  if (type.dtype != DType::kInt64) fail("indices must be int64, not {}", to_string(type.dtype));
}

void require_int64_scalar(const Type& type) {
  if (type != Type{DType::kInt64, {}}) fail("it needs an int64 scalar, not {}", to_string(type));
}

bool broadcasts_to(const Signature& op, const Shape& from, const Shape& to) {
  return from.size() <= to.size() && std::equal(from.rbegin(), from.rend(), to.rbegin(), [&](int64_t a, int64_t b) {
           return a == 1 || a == kUnknown || b == kUnknown || symbols_of(op).equal(a, b);
         });
}

void require_within(const Signature& op, int64_t start, int64_t count, int64_t size) {
  Symbols& sizes = symbols_of(op);
  const int64_t step = op.attributes.integer("step");
  if (step == 0 || step == kFromOperand) fail("the step cannot be {}", step);
  if (start == kUnknown || size == kUnknown || count == kUnknown || count == 0) return;
  const int64_t room = step > 0 ? sizes.difference(sizes.sum(size, -1), start) : start;
  if (!sizes.less(start, size) || sizes.less(sizes.quotient(room, std::abs(step)), sizes.sum(count, -1))) {
    fail("{} elements from {} in steps of {} do not fit in an axis of size {}", count, start, step, size);
  }
}

// An empty slice has no first element, so its start may be anything.
std::pair<int64_t, int64_t> start_and_size(const Signature& op, bool empty) {
  Integers sizes = op.attributes.integers("sizes");
  if (sizes.size() == 2 && empty) sizes[0] = 0;
  const Attributes attributes = {{"sizes", sizes}};
  const Shape shape = sizes_of({op.operands, attributes, op.symbols}, 2);
  return {shape[0], shape[1]};
}

Type reduced(const Signature& op, bool needs_elements) {
  Type type = op.operands[0];
  int64_t previous = -1;
  for (const int64_t axis : op.attributes.integers("axes")) {
    if (axis <= previous || axis >= type.rank()) fail("{} has no axis {} left to reduce", to_string(type), axis);
    if (needs_elements && type.shape[axis] == 0) fail("axis {} of {} is empty", axis, to_string(op.operands[0]));
    type.shape[axis] = 1;
    previous = axis;
  }
  return type;
}

// Checks the axes that `x` shares with `indices`, and returns their number.
int batch_axes(const Signature& op, Shape& x, const Type& indices, int64_t axis) {
  require_indices(indices);
  const int64_t batch = op.attributes.integer("batch");
  if (batch < 0 || batch > axis || batch > indices.rank()) fail("it cannot have {} batch axes", batch);
  for (int i = 0; i < batch; ++i) x[i] = unify(op.symbols, x[i], indices.shape[i], "the array and its indices");
  return static_cast<int>(batch);
}

// The type of an update's base. Its updates must be like the elements that its indices would gather from that.
Type updated(const Signature& op, const Attributes& picking) {
  const Type& updates = op.operands[1];
  const Type picked = gather({Types{op.operands[0], op.operands[2]}, picking, op.symbols});
  require_same_dtype(picked, updates);
  if (picked.rank() != updates.rank()) fail("it needs updates of {}, not {}", to_string(picked), to_string(updates));
  for (int i = 0; i < picked.rank(); ++i)
    unify(op.symbols, picked.shape[i], updates.shape[i], "the updates and their places");
  return op.operands[0];
}

}  // namespace

void require(const Type& type, Accepts accepted) {
  const auto refuse_unless = [&](bool holds, std::string_view wanted) {
    if (!holds) fail("it needs {}, not {}", wanted, to_string(type.dtype));
  };
  if (accepted == Accepts::kFloats) refuse_unless(is_float(type.dtype), "floats");
  if (accepted == Accepts::kNumbers) refuse_unless(type.dtype != DType::kBool, "numbers");
  if (accepted == Accepts::kIntegers) refuse_unless(is_integer(type.dtype), "integers");
  if (accepted == Accepts::kBits) refuse_unless(!is_float(type.dtype), "integers or bools");
}

void require_wide(const Type& type) {
  if (is_narrow(type.dtype)) fail("it cannot take {}. Convert it to float32 with astype.", to_string(type.dtype));
}

void require_same_dtype(const Type& a, const Type& b) {
  if (a.dtype != b.dtype) {
    fail("{} and {} differ in element type. Convert one with astype.", to_string(a), to_string(b));
  }
}

int64_t unify(Symbols* symbols, int64_t a, int64_t b, std::string_view what) {
  if (a == kUnknown || b == kUnknown) return a == kUnknown ? b : a;
  if (!or_numbers(symbols).equal(a, b)) fail("{} differ in size: {} and {}", what, a, b);
  return std::max(a, b);
}

Shape sizes_of(const Signature& op) {
  Shape shape = op.attributes.integers("sizes");
  for (int64_t& size : shape) {
    size = symbols_of(op).for_axis(size);
    if (symbols_of(op).example(size) < 0 && size != kFromOperand) fail("a size cannot be {}", size);
    if (size == kFromOperand) size = kUnknown;
  }
  return shape;
}

Type elementwise(const Signature& op, Accepts accepted) {
  Type type = op.operands[0];
  require(type, accepted);
  for (const Type& other : op.operands.subspan(1)) {
    require_same_dtype(type, other);
    type.shape = broadcast_shapes(type.shape, other.shape, op.symbols);
  }
  return type;
}

Type declared(const Signature& op) {
  if (op.attributes.text("name").empty()) fail("a name cannot be empty");
  op.attributes.flag("frozen");
  return {parse_dtype(op.attributes.text("dtype")), op.attributes.integers("shape")};
}

Type parameter(const Signature& op) {
  Type type = declared(op);
  if (is_unsigned(type.dtype)) {
    fail("a parameter cannot be {}. Keep its bits as {}, and use bitcast.", to_string(type.dtype),
         to_string(signed_like(type.dtype)));
  }
  return type;
}

Type random_key(const Signature& /*op*/) { return {DType::kInt64, {}}; }

Type training(const Signature& /*op*/) { return {DType::kBool, {}}; }

Type constant(const Signature& op) {
  const Array& value = op.attributes.array("value");
  if (!value.valid()) fail("the array holds nothing");
  return type_of(value);
}

Type shape_of(const Signature& op) {
  axis_of(op, op.operands[0]);
  return {DType::kInt64, {}};
}

Type size(const Signature& op) {
  if (op.attributes.integers("sizes").size() != 1) fail("it needs one size");
  return {DType::kInt64, {}};
}

Type iota(const Signature& op) { return {DType::kInt64, sizes_of(op, 1)}; }

Type random(const Signature& op) {
  Shape shape = op.operands[0].shape;
  if (op.operands[0].dtype != DType::kInt64) fail("a key must be int64, not {}", to_string(op.operands[0]));
  const DType dtype = parse_dtype(op.attributes.text("dtype"));
  if (is_narrow(dtype) || (!is_float(dtype) && dtype != DType::kInt64)) fail("it cannot draw {}", to_string(dtype));
  for (const int64_t size : rules::sizes_of(op)) shape.push_back(size);
  return {dtype, shape};
}

Type first_operand(const Signature& op) { return op.operands[0]; }

Type identity(const Signature& op) {
  if (op.attributes.has("refusal")) op.attributes.text("refusal");
  op.attributes.flag("spends");
  return op.operands[0];
}

Type assign(const Signature& op) {
  const std::string& name = op.attributes.text("name");
  op.attributes.flag("statistic");
  if (!symbols_of(op).compatible(op.operands[0], op.operands[1])) {
    fail("'{}' is {}, and cannot be given a value of {}", name, to_string(op.operands[1]), to_string(op.operands[0]));
  }
  return op.operands[1];
}

Type barrier(const Signature& op) {
  op.attributes.integer("tag");
  return op.operands[0];
}

Type check(const Signature& op) {
  op.attributes.text("message");
  if (op.operands[1].dtype != DType::kBool) fail("the condition must be bool, not {}", to_string(op.operands[1]));
  return op.operands[0];
}

Type astype(const Signature& op) { return {parse_dtype(op.attributes.text("dtype")), op.operands[0].shape}; }

Type bitcast(const Signature& op) {
  Type type = astype(op);
  require(type, Accepts::kNumbers);
  require_wide(type);
  if (size_of(type.dtype) != size_of(op.operands[0].dtype)) {
    fail("{} and {} differ in their number of bits", to_string(op.operands[0].dtype), to_string(type.dtype));
  }
  return type;
}

Type next_after(const Signature& op) {
  require_wide(op.operands[0]);
  return elementwise(op, Accepts::kFloats);
}

Type threefry(const Signature& op) {
  Type type = elementwise(op, Accepts::kIntegers);
  if (size_of(type.dtype) != 8) fail("it needs integers of 64 bits, not {}", to_string(type.dtype));
  return type;
}

Type fold_key(const Signature& op) {
  if (op.operands[0].dtype != DType::kInt64) fail("a key must be int64, not {}", to_string(op.operands[0]));
  return elementwise(op, Accepts::kAny);
}

Type where(const Signature& op) {
  if (op.operands[0].dtype != DType::kBool) fail("the condition must be bool, not {}", to_string(op.operands[0]));
  const Type chosen = elementwise({op.operands.subspan(1), op.attributes, op.symbols}, Accepts::kAny);
  return {chosen.dtype, broadcast_shapes(op.operands[0].shape, chosen.shape, op.symbols)};
}

Type reshape(const Signature& op) {
  Symbols& symbols = symbols_of(op);
  const Type& x = op.operands[0];
  const Integers& sizes = op.attributes.integers("sizes");
  Shape shape;
  Shape given;
  size_t open = 0;
  for (const int64_t written : sizes) {
    const int64_t size = symbols.for_axis(written);
    const int64_t number = symbols.example(size);
    if (number < -1 && size != kFromOperand) fail("a size cannot be {}", size);
    shape.push_back(number < 0 ? kUnknown : size);
    if (number >= 0) given.push_back(size);
    if (number == -1) ++open;
  }
  if (open > 1) fail("only one size may be -1");
  if (!x.is_static() || given.size() + open < sizes.size()) return {x.dtype, shape};
  const int64_t count = symbols.count(x.shape);
  const int64_t rest = symbols.count(given);
  const int64_t left = open == 1 && rest != 0 ? symbols.quotient(count, rest) : 1;
  if ((open == 1 && rest == 0) || !symbols.equal(symbols.product(left, rest), count)) {
    fail("cannot give the {} elements of {} the shape {}", count, to_string(x.shape), to_string(shape));
  }
  if (open == 1) *std::ranges::find(shape, kUnknown) = symbols.for_axis(left);
  return {x.dtype, shape};
}

Type broadcast_to(const Signature& op) {
  const Type& x = op.operands[0];
  const Shape shape = rules::sizes_of(op);
  if (!broadcasts_to(op, x.shape, shape)) fail("cannot broadcast {} to {}", to_string(x.shape), to_string(shape));
  return {x.dtype, shape};
}

Type reduce_to(const Signature& op) {
  const Type& x = op.operands[0];
  require(x, Accepts::kNumbers);
  const Shape shape = rules::sizes_of(op);
  if (!broadcasts_to(op, shape, x.shape)) fail("cannot reduce {} to {}", to_string(x.shape), to_string(shape));
  return {x.dtype, shape};
}

Type permute(const Signature& op) {
  const Type& x = op.operands[0];
  const Integers& axes = op.attributes.integers("axes");
  Integers all(x.rank());
  std::iota(all.begin(), all.end(), 0);
  if (axes.size() != all.size() || !std::ranges::is_permutation(axes, all)) {
    fail("the axes must name each axis of {} once", to_string(x));
  }
  Type type{x.dtype, {}};
  for (const int64_t axis : axes) type.shape.push_back(x.shape[axis]);
  return type;
}

Type slice(const Signature& op) {
  Type type = op.operands[0];
  int64_t& size = type.shape[axis_of(op, type)];
  const Integers& sizes = op.attributes.integers("sizes");
  const auto [start, count] = start_and_size(op, !sizes.empty() && !symbols_of(op).less(0, sizes.back()));
  require_within(op, start, count, size);
  size = count;
  return type;
}

Type unslice(const Signature& op) {
  Type type = op.operands[0];
  int64_t& count = type.shape[axis_of(op, type)];
  const auto [start, size] = start_and_size(op, count == 0 || count == kUnknown);
  require_within(op, start, count, size);
  count = size;
  return type;
}

Type concat(const Signature& op) {
  Type type = op.operands[0];
  const int axis = axis_of(op, type);
  for (const Type& other : op.operands.subspan(1)) {
    require_same_dtype(type, other);
    Type across = other;
    if (other.rank() == type.rank()) across.shape[axis] = kUnknown;
    if (!symbols_of(op).compatible(type, across)) {
      fail("cannot join {} and {} along axis {}", to_string(op.operands[0].shape), to_string(other.shape), axis);
    }
    for (int i = 0; i < type.rank(); ++i) {
      type.shape[i] = unify(op.symbols, type.shape[i], across.shape[i], "the arrays");
    }
    int64_t& total = type.shape[axis];
    if (total == kUnknown || other.shape[axis] == kUnknown) {
      total = kUnknown;
    } else {
      total = symbols_of(op).count({symbols_of(op).sum(total, other.shape[axis])});
    }
  }
  return type;
}

Type sum(const Signature& op) {
  require(op.operands[0], Accepts::kNumbers);
  return reduced(op, false);
}

Type extremum(const Signature& op) { return reduced(op, true); }

Type arg_extremum(const Signature& op) {
  const Attributes axes = {{"axes", Integers{axis_of(op, op.operands[0])}}};
  return {DType::kInt64, reduced({op.operands, axes}, true).shape};
}

Type cumulative(const Signature& op) {
  require(op.operands[0], Accepts::kNumbers);
  axis_of(op, op.operands[0]);
  return op.operands[0];
}

Types sort(const Signature& op) {
  axis_of(op, op.operands[0]);
  op.attributes.flag("descending");
  return {op.operands[0], {DType::kInt64, op.operands[0].shape}};
}

Type search_sorted(const Signature& op) {
  require_same_dtype(op.operands[0], op.operands[1]);
  op.attributes.flag("right");
  if (op.operands[0].rank() != 1) fail("it searches a vector, not {}", to_string(op.operands[0]));
  return {DType::kInt64, op.operands[1].shape};
}

Type gather(const Signature& op) {
  Type type = op.operands[0];
  const Type& indices = op.operands[1];
  const int axis = axis_of(op, type);
  const int batch = batch_axes(op, type.shape, indices, axis);
  type.shape.insert(type.shape.erase(type.shape.begin() + axis), indices.shape.begin() + batch, indices.shape.end());
  return type;
}

Type scatter_add(const Signature& op) {
  Type type = op.operands[0];
  const Type& indices = op.operands[1];
  require(type, Accepts::kNumbers);
  const int64_t axis = op.attributes.integer("axis");
  if (axis < 0 || axis > type.rank()) fail("{} has no axis {}", to_string(type), axis);
  const int batch = batch_axes(op, type.shape, indices, axis);
  const int indexed = indices.rank() - batch;
  if (axis + indexed > type.rank()) fail("{} has too few axes for indices {}", to_string(type), to_string(indices));
  for (int i = 0; i < indexed; ++i)
    unify(op.symbols, type.shape[axis + i], indices.shape[batch + i], "the updates and indices");
  const auto first = type.shape.begin() + axis;
  type.shape.insert(type.shape.erase(first, first + indexed), sizes_of(op, 1)[0]);
  return type;
}

Type add_at(const Signature& op) {
  require(op.operands[0], Accepts::kNumbers);
  return updated(op, op.attributes);
}

Type set_at(const Signature& op) {
  if (op.operands[2].rank() != 1) fail("the indices must be a vector, not {}", to_string(op.operands[2]));
  return updated(op, {{"axis", 0}, {"batch", 0}});
}

Type wrap_index(const Signature& op) {
  require_indices(op.operands[0]);
  require_int64_scalar(op.operands[1]);
  return op.operands[0];
}

Type last_occurrence(const Signature& op) {
  require_indices(op.operands[0]);
  if (op.operands[0].rank() != 1) fail("the indices must be a vector, not {}", to_string(op.operands[0]));
  return {DType::kInt64, sizes_of(op, 1)};
}

}  // namespace rules
}  // namespace refluent::ir
