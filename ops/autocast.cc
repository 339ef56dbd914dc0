#include "ops/autocast.h"

#include <utility>

#include "graph/calls.h"
#include "graph/edits.h"
#include "graph/op_table.h"
#include "ops/narrow_products.h"
#include "program/weak_types.h"

namespace refluent {
namespace {

thread_local std::optional<DType> narrow_type;

void require_narrow(DType dtype) {
  if (!is_narrow(dtype)) ir::refuse("autocast takes bfloat16 or float16, not " + to_string(dtype));
}

// A weak product has no type yet, and may turn out to be float64.
bool may_be_narrowed(const ir::Value* a, const ir::Value* b) {
  return a->type.dtype == DType::kFloat32 && b->type.dtype == DType::kFloat32 && !(a->weak && b->weak);
}

// Whether the op is one that `emit_product` would have narrowed. Only the call that built it can tell.
bool follows_autocast(const ir::Op& op) {
  if (!has(op.kind, ir::Trait::kBilinear) || ir::is_elementwise(op.kind)) return false;
  const ir::Source* call = op.source.get();
  while (call->forward) call = call->forward.get();
  const auto is_caller = [&](std::string_view name) { return call->function.find(name) != std::string::npos; };
  return may_be_narrowed(op.inputs[0], op.inputs[1]) && !is_caller("pinv") && !is_caller("pool") && !is_caller("Pool");
}

void narrow_products_in(ir::Graph& graph, ir::Block& block, DType dtype) {
  ir::rewrite(block, [&](ir::Rewrite& step) {
    ir::Op& op = step.op;
    if (ir::is_product_call(op)) return;
    for (ir::Block* inner : op.blocks) narrow_products_in(graph, *inner, dtype);
    if (!follows_autocast(op)) return;
    ir::Values inputs = op.inputs;
    for (ir::Value*& factor : std::span(inputs).first(2))
      factor = graph.append(&block, ir::OpKind::kAsType, {factor}, {{"dtype", to_string(dtype)}}, op.source)->output();
    // The op itself becomes the conversion back, so that its result keeps its names and its place in every list.
    op.inputs = graph.append(&block, op.kind, std::move(inputs), op.attributes, op.source)->outputs;
    op.kind = ir::OpKind::kAsType;
    op.attributes = {{"dtype", to_string(DType::kFloat32)}};
  });
}

}  // namespace

Autocast::Autocast(DType dtype, bool enabled) : outer_(narrow_type) {
  require_narrow(dtype);
  narrow_type = enabled ? std::optional(dtype) : std::nullopt;
}

Autocast::~Autocast() { narrow_type = outer_; }

std::optional<DType> Autocast::current() { return narrow_type; }

std::optional<DType> ir::exchange_autocast(std::optional<DType> dtype) {
  if (dtype) require_narrow(*dtype);
  return std::exchange(narrow_type, dtype);
}

Variable ir::emit_product(OpKind kind, const Variable& a, const Variable& b, Attributes attributes,
                          const Sizes& sizes) {
  const auto product = [&](const Variables& factors) {
    return sizes.empty() ? emit(kind, factors, attributes) : emit(a.program(), kind, factors, attributes, sizes);
  };
  if (!narrow_type || !may_be_narrowed(Access::value(a), Access::value(b))) return product({a, b});
  return convert(product({convert(a, *narrow_type), convert(b, *narrow_type)}), DType::kFloat32);
}

void ir::narrow_products(const Program& program, DType dtype) {
  require_narrow(dtype);
  Graph& graph = *Access::graph(program);
  narrow_products_in(graph, *graph.root(), dtype);
}

}  // namespace refluent
