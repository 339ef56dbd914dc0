#include "program/builder.h"

#include <atomic>
#include <cmath>
#include <utility>

#include "graph/messages.h"
#include "graph/op_table.h"
#include "program/rollback.h"
#include "program/versions.h"
#include "program/weak_types.h"

namespace refluent::ir {
namespace {

thread_local std::shared_ptr<const Source> current_source;
std::atomic<void (*)(const std::string&)> caution_handler = warn;

void require_valid(const Variable& variable) {
  if (!variable.valid()) refuse("the variable stands for nothing: it was never given a value");
}

bool is_open(const Graph& graph, const Block* block) {
  return std::ranges::find(graph.open, block, &OpenBlock::block) != graph.open.end();
}

Values read_all(const Program& program, const Variables& variables) {
  Values values;
  for (const Variable& variable : variables) values.push_back(read(program, variable));
  return values;
}

Variable append(const Program& program, OpKind kind, Values inputs, Attributes attributes) {
  Graph& graph = *Access::graph(program);
  checkpoint(Access::graph(program));
  if (kind == OpKind::kTraining && graph.for_test) return scalar(program, false, DType::kBool);
  // What a run is given belongs to the program, wherever it is declared.
  Block* block = has(kind, Trait::kGiven) ? graph.root() : graph.open.back().block;
  const Op* op = graph.append(block, kind, std::move(inputs), std::move(attributes), Site::current());
  inherit_weakness(*op);
  return Access::variable(program, op->output());
}

}  // namespace

Site::Site(std::string_view function, std::string_view file, unsigned line) : outer_(current_source) {
  if (outer_) return;
  file.remove_prefix(file.find_last_of('/') + 1);
  current_source = std::make_shared<Source>(std::string(function), std::string(file), static_cast<int>(line));
  begin_transaction(*this);
}

Site::Site(std::shared_ptr<const Source> source) : outer_(std::exchange(current_source, std::move(source))) {}

Site::~Site() {
  end_transaction(*this);
  current_source = std::move(outer_);
}

std::shared_ptr<const Source> Site::current() {
  static const auto kUnknownSource = std::make_shared<const Source>("an op");
  return current_source ? current_source : kUnknownSource;
}

void refuse(const std::string& reason) { throw Error(ErrorKind::kInvalid, reason, current_source); }

void caution(const std::string& reason) { caution_handler.load()(describe(*Site::current()) + ": " + reason); }

void set_caution_handler(void (*handler)(const std::string&)) { caution_handler = handler; }

const std::shared_ptr<Graph>& Access::graph(const Variable& variable) {
  require_valid(variable);
  return variable.graph_;
}

Value* Access::value(const Variable& variable) {
  require_valid(variable);
  return variable.value_;
}

Variable Access::variable(const Program& program, Value* value) {
  Variable variable;
  variable.graph_ = program.graph_;
  variable.value_ = value;
  return variable;
}

Variable Access::handle(const Program& program, Value* value) {
  Variable result = variable(program, value);
  result.follows_assignments_ = value->op != nullptr && value->op->kind == OpKind::kParameter;
  return result;
}

Value* read(const Program& program, const Variable& variable) {
  Graph& graph = *Access::graph(program);
  Value* value = Access::value(variable);
  if (Access::graph(variable).get() != &graph) refuse(describe(value) + " belongs to another program");
  checkpoint(Access::graph(program));
  if (!is_open(graph, value->block)) {
    if (value->block == nullptr || value->block->owner == nullptr) {
      refuse(describe(value) + " was made by a call that failed, so it is not part of the program. Build it again.");
    }
    refuse(describe(value) +
           " was made inside a branch or a loop that has ended. Return it from there to use it here.");
  }
  return Access::follows_assignments(variable) ? newest_version(graph, graph.parameter_places.at(value)) : value;
}

Variable emit(OpKind kind, const Variables& operands, Attributes attributes) {
  if (operands.empty()) refuse("it needs at least one array");
  return emit(operands.front().program(), kind, operands, std::move(attributes));
}

Variable emit(const Program& program, OpKind kind, const Variables& operands, Attributes attributes) {
  return append(program, kind, read_all(program, operands), std::move(attributes));
}

Variable emit(const Program& program, OpKind kind, const Variables& operands, Attributes attributes,
              const Sizes& sizes) {
  Values inputs = read_all(program, operands);
  encode_sizes(program, sizes, attributes, inputs);
  return append(program, kind, std::move(inputs), std::move(attributes));
}

Variables emit_all(OpKind kind, const Variables& operands, Attributes attributes) {
  const Variable first = emit(kind, operands, std::move(attributes));
  Variables results;
  for (Value* output : Access::value(first)->op->outputs) results.push_back(Access::variable(first.program(), output));
  return results;
}

void encode_sizes(const Program& program, const Sizes& sizes, Attributes& attributes, Values& inputs) {
  Integers numbers;
  for (const Size& size : sizes) {
    if (size.known() == kFromOperand) refuse(fmt::format("a size cannot be {}", kFromOperand));
    numbers.push_back(size.known().value_or(kFromOperand));
    if (!size.known()) inputs.push_back(read(program, size.scalar()));
  }
  attributes.set("sizes", std::move(numbers));
}

Sizes decode_sizes(const Program& program, const Op& op) {
  Sizes sizes;
  auto operand = op.size_operands().begin();
  for (const int64_t number : op.attributes.integers("sizes")) {
    sizes.push_back(number == kFromOperand ? Size(Access::variable(program, *operand++)) : Size(number));
  }
  return sizes;
}

Variable scalar(const Program& program, Number number, DType dtype) {
  const Array given = std::visit([](auto value) { return Array::scalar(value); }, number);
  const Array converted = given.astype(dtype);
  const auto survives = [&](auto value) { return converted.item<decltype(value)>() == value; };
  if (is_integer(dtype) && (!std::visit(survives, number) || (is_unsigned(dtype) && given.item<double>() < 0))) {
    refuse(fmt::format("{} cannot hold {}", refluent::to_string(dtype), refluent::to_string(given)));
  }
  return append(program, OpKind::kConstant, {}, {{"value", converted}});
}

Variable fresh_random_key(const Program& program) {
  Graph& graph = *Access::graph(program);
  checkpoint(Access::graph(program));
  const Variable stream = scalar(program, graph.random_streams++, DType::kInt64);
  Variable key = emit(OpKind::kFoldKey, {emit(program, OpKind::kRandomKey, {}, {}), stream});
  for (const OpenBlock& open : graph.open) {
    if (open.is_loop) key = emit(OpKind::kFoldKey, {key, Access::variable(program, open.block->arguments[0])});
  }
  return key;
}

int normalize_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) refuse(fmt::format("an array of rank {} has no axis {}", rank, axis));
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Parameter* parameter_of(const Variable& variable) {
  Graph& graph = *Access::graph(variable);
  const auto found = graph.parameter_places.find(Access::value(variable));
  return found == graph.parameter_places.end() ? nullptr : &graph.parameters[found->second];
}

}  // namespace refluent::ir
