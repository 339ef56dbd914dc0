// The program as the compiler sees it. Nothing here is public.
#pragma once

#include <deque>
#include <limits>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "base/array.h"
#include "base/source.h"
#include "graph/initializer.h"
#include "graph/op_kind.h"

namespace refluent::ir {

struct Block;
struct Op;
class Symbols;

struct Type {
  DType dtype = DType::kFloat32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  bool is_static() const { return std::ranges::find(shape, kUnknown) == shape.end(); }
  bool operator==(const Type&) const = default;
};

/// "f32[8,?]".
std::string to_string(const Type& type);
inline Type type_of(const Array& array) { return {array.dtype(), array.shape()}; }
/// True if some array could have both types.
bool compatible(const Type& a, const Type& b);

using Integers = std::vector<int64_t>;
/// Flags are integers, and element types are their names.
using Attribute = std::variant<int64_t, Integers, std::string, Array>;

/// In the "sizes" attribute: the next of the op's trailing operands gives this size.
inline constexpr int64_t kFromOperand = std::numeric_limits<int64_t>::min();

/// Asking for an attribute that is missing, or of another kind, is an error.
struct Attributes {
  Attributes() = default;
  Attributes(std::initializer_list<std::pair<const std::string, Attribute>> list) : entries(list) {}

  bool has(std::string_view name) const { return entries.contains(name); }
  int64_t integer(std::string_view name) const;
  /// False if it is missing.
  bool flag(std::string_view name) const { return has(name) && integer(name) != 0; }
  const Integers& integers(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  const Array& array(std::string_view name) const;
  void set(const std::string& name, Attribute value) { entries.insert_or_assign(name, std::move(value)); }
  bool operator==(const Attributes&) const = default;

  std::map<std::string, Attribute, std::less<>> entries;
};

struct Value {
  int id = 0;  // Its place in `Graph::values`. Clones and files keep it.
  Type type;
  Op* op = nullptr;  // Null for a block's argument.
  Block* block = nullptr;
  int index = 0;  // Among the op's outputs, or the block's arguments.
  std::vector<std::string> names;
  Value* repeats = nullptr;  // In a gradient's block: the forward value that this one recomputes.
  bool weak = false;         // A float that was given no type, and takes that of the floats that it meets.
};

using Values = std::vector<Value*>;

struct Op {
  OpKind kind = OpKind::kIdentity;
  Values inputs;    // Operands, then the scalars for "sizes".
  Values captures;  // What its blocks read from outside, each once.
  Values outputs;
  Attributes attributes;
  std::vector<Block*> blocks;
  Block* parent = nullptr;
  std::shared_ptr<const Source> source;  // Never null.

  Value* output() const { return outputs.front(); }
  /// The inputs before, and those for, "sizes".
  std::span<Value* const> operands() const;
  std::span<Value* const> size_operands() const { return std::span(inputs).subspan(operands().size()); }
};

struct Block {
  Values arguments;
  std::vector<Op*> ops;
  Values results;
  Block* parent = nullptr;
  Op* owner = nullptr;  // Null for the root, and for a block that is still being built.
};

struct Parameter {
  Value* initial = nullptr;  // The output of its kParameter op.
  Value* latest = nullptr;   // The newest version. Once every block is closed, the one that a run stores.
  InitialValue initial_value;
  bool trainable = true;
  bool optimizer_state = false;

  const std::string& name() const { return initial->op->attributes.text("name"); }
};

/// What "v@GRAD" fetches. Where gradient blocks recompute `of`, one pass has several entries, which add up.
struct NamedGradient {
  int pass = 0;
  Value* of = nullptr;
  Value* gradient = nullptr;
};

/// A block that is being built.
struct OpenBlock {
  Block* block = nullptr;
  bool is_loop = false;  // Then its first argument is the index.
  /// For each parameter that it assigns, by place in `Graph::parameters`: the version from before the block.
  std::map<size_t, Value*> versions_before;
  /// In a loop: the op through which a step reads each parameter, so that the read can become a carry.
  std::map<size_t, Op*> parameter_reads;
};

/// Owns a program's blocks, ops and values, whose addresses never change. Some may belong to no block any more.
class Graph {
 public:
  Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  Block* root() const { return root_; }
  Block* new_block(Block* parent);
  Value* add_argument(Block* block, Type type);

  /// Checks the op's types, lists its captures, and appends it to `block`. If it throws, nothing has changed.
  Op* append(Block* block, OpKind kind, Values inputs, Attributes attributes, std::shared_ptr<const Source> source,
             std::vector<Block*> blocks = {});
  /// Gives an op one more output.
  Value* add_output(Op* op, Type type);
  void add_name(Value* value, const std::string& label);

  std::string name = "main";
  int64_t seed = 0;
  DType default_dtype = DType::kFloat32;  // Of floats that are given no type.
  bool for_test = false;
  /// False if a run must find every parameter in the scope.
  bool initializes = true;
  int64_t random_streams = 0;  // How many random ops have been built.
  int backward_passes = 0;
  std::map<std::string, int64_t> optimizer_counts;  // By class, for default names.

  Values inputs;
  Values outputs;
  std::vector<Parameter> parameters;
  std::vector<NamedGradient> gradients;

  std::deque<Value> values;
  std::deque<Op> ops;
  std::deque<Block> blocks;

  // The rest is not saved.
  /// For a function that is planned for many sizes at once: what the symbols in its shapes stand for.
  std::shared_ptr<Symbols> symbols;
  std::unordered_map<std::string, Values> named;              // Kept by `add_name`.
  std::unordered_map<const Value*, size_t> parameter_places;  // By `Parameter::initial`.
  std::vector<OpenBlock> open;                                // The root, then each block within it.
  const uint64_t identity;                                    // Never reused in this process.
  uint64_t revision = 0;                                      // Grows with each change.
  /// The float64 copies of weak values. Without them, each use of a long chain would copy the whole chain.
  std::unordered_map<const Value*, Value*> wide_copies;
  /// The graphs that this one was cloned from, by identity, with how many values each had then.
  std::map<uint64_t, size_t> ancestors;
  /// What should end with the graph, such as an executor's plans for it, by whoever left it here.
  std::map<std::weak_ptr<void>, std::shared_ptr<void>, std::owner_less<>> dependents;

 private:
  Block* root_;
};

inline constexpr int kMaxBlockDepth = 64;

/// The values that `blocks` read but do not define, in order of first use.
Values free_values(std::span<Block* const> blocks);

/// Calls `visit` on each op of `block` and of the blocks within it, owners first.
void walk(const Block& block, const std::function<void(Op&)>& visit);

/// The array, if the value is a constant.
const Array* constant_of(const Value* value);

/// The parts of a kScan or a kWhile.
struct Loop {
  explicit Loop(const Op& loop);

  Value* index() const { return body.arguments[0]; }
  Value* initial(size_t i) const { return op.inputs[i]; }
  Value* carry(size_t i) const { return body.arguments[1 + i]; }
  Value* next(size_t i) const { return body.results[i]; }
  Value* last(size_t i) const { return op.outputs[i]; }
  Value* sequence(size_t i) const { return op.inputs[carries + i]; }
  Value* slice(size_t i) const { return body.arguments[1 + carries + i]; }
  Value* output(size_t i) const { return body.results[carries + i]; }
  Value* stacked(size_t i) const { return op.outputs[carries + i]; }

  const Op& op;
  Block& body;
  size_t carries, sequences, outputs;
  int64_t length;  // Or `kFromOperand`. For a kWhile, the most steps that it may take.
  bool reverse;
  bool recompute;  // Its gradient keeps only some of its steps.
  bool chunks;     // It is the outer loop of such a gradient, which stores its carries and must store nothing more.
};

}  // namespace refluent::ir
