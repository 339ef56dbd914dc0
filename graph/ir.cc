#include "graph/ir.h"

#include <array>
#include <atomic>
#include <unordered_set>

#include "base/interruption.h"
#include "graph/messages.h"
#include "graph/op_table.h"

namespace refluent::ir {
namespace {

template <typename T>
const T& attribute(const Attributes& attributes, std::string_view name, std::string_view kind) {
  const auto found = attributes.entries.find(name);
  if (found == attributes.entries.end()) fail("the attribute '{}' is missing", name);
  const T* value = std::get_if<T>(&found->second);
  if (value == nullptr) fail("the attribute '{}' must be {}", name, kind);
  return *value;
}

uint64_t next_identity() {
  static std::atomic<uint64_t> count = 0;
  return ++count;
}

}  // namespace

std::string to_string(const Type& type) {
  std::string shape = refluent::to_string(type.shape);
  std::erase(shape, ' ');
  return std::string(traits_of(type.dtype).short_name) + shape;
}

bool compatible(const Type& a, const Type& b) {
  return a.dtype == b.dtype && std::ranges::equal(a.shape, b.shape, [](int64_t x, int64_t y) {
           return x == y || x == kUnknown || y == kUnknown;
         });
}

int64_t Attributes::integer(std::string_view name) const { return attribute<int64_t>(*this, name, "an integer"); }

const Integers& Attributes::integers(std::string_view name) const {
  return attribute<Integers>(*this, name, "a list of integers");
}

const std::string& Attributes::text(std::string_view name) const { return attribute<std::string>(*this, name, "text"); }

const Array& Attributes::array(std::string_view name) const { return attribute<Array>(*this, name, "an array"); }

std::span<Value* const> Op::operands() const {
  const size_t sizes = attributes.has("sizes") ? std::ranges::count(attributes.integers("sizes"), kFromOperand) : 0;
  if (sizes > inputs.size()) fail("it has {} operands, but needs {} for its sizes alone", inputs.size(), sizes);
  return std::span(inputs).first(inputs.size() - sizes);
}

Graph::Graph() : identity(next_identity()), root_(new_block(nullptr)) { open.push_back({.block = root_}); }

Block* Graph::new_block(Block* parent) { return &blocks.emplace_back(Block{.parent = parent}); }

Value* Graph::add_argument(Block* block, Type type) {
  Value& value = values.emplace_back(Value{.id = static_cast<int>(values.size()),
                                           .type = std::move(type),
                                           .block = block,
                                           .index = static_cast<int>(block->arguments.size())});
  block->arguments.push_back(&value);
  return &value;
}

Op* Graph::append(Block* block, OpKind kind, Values inputs, Attributes attributes, std::shared_ptr<const Source> source,
                  std::vector<Block*> blocks) {
  // Every stage of a compilation builds ops, so this is where it can be stopped.
  Interruption::poll_if_due();
  Op draft{.kind = kind,
           .inputs = std::move(inputs),
           .captures = free_values(blocks),
           .attributes = std::move(attributes),
           .blocks = std::move(blocks),
           .parent = block,
           .source = std::move(source)};
  std::vector<Type> types = infer_types(draft, symbols.get());
  Op* op = &ops.emplace_back(std::move(draft));
  for (Block* owned : op->blocks) owned->owner = op;
  for (Type& type : types) add_output(op, std::move(type));
  block->ops.push_back(op);
  ++revision;
  return op;
}

Value* Graph::add_output(Op* op, Type type) {
  Value& value = values.emplace_back(Value{.id = static_cast<int>(values.size()),
                                           .type = std::move(type),
                                           .op = op,
                                           .block = op->parent,
                                           .index = static_cast<int>(op->outputs.size())});
  op->outputs.push_back(&value);
  ++revision;
  return &value;
}

void Graph::add_name(Value* value, const std::string& label) {
  if (label.empty()) fail("a name cannot be empty");
  if (std::ranges::find(value->names, label) != value->names.end()) return;
  value->names.push_back(label);
  named[label].push_back(value);
  ++revision;
}

Values free_values(std::span<Block* const> blocks) {
  Values found;
  std::unordered_set<const Value*> seen;
  for (const Block* block : blocks) {
    const auto note = [&](const Values& used) {
      for (Value* value : used) {
        if (value->block != block && seen.insert(value).second) found.push_back(value);
      }
    };
    for (const Op* op : block->ops) {
      note(op->inputs);
      note(op->captures);
    }
    note(block->results);
  }
  return found;
}

void walk(const Block& block, const std::function<void(Op&)>& visit) {
  for (Op* op : block.ops) {
    visit(*op);
    for (const Block* inner : op->blocks) walk(*inner, visit);
  }
}

const Array* constant_of(const Value* value) {
  return value->op != nullptr && value->op->kind == OpKind::kConstant ? &value->op->attributes.array("value") : nullptr;
}

Loop::Loop(const Op& loop)
    : op(loop),
      body(*loop.blocks.front()),
      carries(loop.attributes.integer("carries")),
      sequences(body.arguments.size() - 1 - carries),
      outputs(body.results.size() - carries),
      length(loop.attributes.integers("sizes").front()),
      reverse(loop.attributes.flag("reverse")),
      recompute(loop.attributes.flag("recompute")),
      chunks(loop.attributes.flag("chunks")) {}

}  // namespace refluent::ir
