#include "interop/export/function.h"

#include <cmath>
#include <limits>

#include "graph/dependencies.h"
#include "graph/messages.h"
#include "graph/op_table.h"
#include "passes/specialize.h"
#include "passes/unsigned_types.h"
#include "program/builder.h"

namespace refluent::exporters {
namespace {

using enum ir::OpKind;
using ir::Op;
using ir::Value;

// Protobuf reads messages 100 deep, and a block takes three.
constexpr int kMostDepth = 30;

// Specialisation would inline a call whose sizes are not all known.
void keep_whole(Op& call, bool narrows) {
  const std::string& name = call.attributes.text("name");
  const bool is_norm = name == "layer_norm";
  if (!is_norm && name != "softmax" && name != "masked_softmax" && name != "log_softmax") return;
  const char* setting = is_norm ? "eps" : "axis";
  // Files of version 1 give their calls no attributes.
  if (!call.attributes.has(setting) || call.outputs.size() != 1) return;
  const ir::Attributes attributes = {{"name", name}, {setting, call.attributes.entries.at(setting)}};
  ir::Types operands;
  for (const Value* input : call.inputs) operands.push_back(input->type);
  try {
    if (!compatible(ir::infer_types(kFused, {operands, attributes}).front(), call.output()->type)) return;
  } catch (const Error&) {
    return;
  }
  // LayerNormalization takes its statistics in float32, and over some elements.
  const ir::Type& weight = operands.back();
  const bool is_single = narrows || weight.dtype == DType::kFloat32;
  const bool spans_elements = weight.is_static() && weight.rank() > 0 && element_count(weight.shape) > 0;
  if (is_norm && (!is_single || !spans_elements)) return;
  call.kind = kFused;
  call.attributes = attributes;
  call.blocks.clear();
  call.captures.clear();
}

std::string without_kernels(DType narrow) {
  return to_string(narrow) + ", in which few runtimes compute. The option float32 exports it as that type";
}

std::optional<std::string> obstacle_in(const Op& op, bool is_float32) {
  for (const ir::Values* values : {&op.inputs, &op.outputs}) {
    for (const Value* value : *values) {
      if (is_narrow(value->type.dtype) && !is_float32) return without_kernels(value->type.dtype);
    }
  }
  // clang-format off
  switch (op.kind) {
    case kRandom: case kFoldKey: case kThreefry:
      return "random numbers, which it could not repeat. program.clone(for_test=True) leaves out dropout";
    case kBitcast:
      if (op.inputs[0]->type.dtype == op.output()->type.dtype) return std::nullopt;
      return "the bits of a float";
    case kWindowArgMax:
      if (is_float(op.inputs[0]->type.dtype)) return std::nullopt;
      return "pooling of integers or bools";
    case kGammaLn: case kPolygamma: case kErfInv: case kErfcInv: case kNextAfter: case kAllReduce:
      return std::string(ir::info(op.kind).name);
    default:
      break;
  }
  // clang-format on
  if (has(op.kind, ir::Trait::kMatrix)) return std::string(ir::info(op.kind).name);
  int depth = 0;
  for (const ir::Block* block = op.parent; block->parent != nullptr; block = block->parent) ++depth;
  if (depth <= kMostDepth) return std::nullopt;
  return fmt::format("loops and branches nested more than {} deep", kMostDepth);
}

void require_expressible(const ir::Graph& program, const ir::Graph& function, bool is_float32) {
  std::string report;
  std::vector<std::string> updated;
  for (const ir::Parameter& parameter : program.parameters) {
    if (parameter.latest != parameter.initial) updated.push_back(parameter.name());
  }
  if (!updated.empty()) {
    report =
        fmt::format("\n  updates of {}. program.clone(for_test=True) leaves them out", ir::quoted_list(updated, 3));
  }
  std::map<std::string, std::vector<std::string>> calls;
  ir::walk(*function.root(), [&](const Op& op) {
    const std::optional<std::string> obstacle = obstacle_in(op, is_float32);
    if (!obstacle) return;
    std::vector<std::string>& known = calls[*obstacle];
    if (std::ranges::count(known, describe(*op.source)) == 0) known.push_back(describe(*op.source));
  });
  for (const Value* result : function.root()->results) {
    if (result->op != nullptr || !is_narrow(result->type.dtype) || is_float32) continue;
    calls[without_kernels(result->type.dtype)].emplace_back("an output");
  }
  for (const auto& [obstacle, sources] : calls) {
    report += fmt::format("\n  {}: {}", sources[0], obstacle);
    if (sources.size() > 1) report += fmt::format(" (and {} more)", sources.size() - 1);
  }
  if (!report.empty()) ir::fail("ONNX cannot express these parts of the program '{}':{}", program.name, report);
}

// A constant may be a bound or a guard against zero, so it stays finite and not zero.
float narrowed(double number) {
  if (number == 0 || !std::isfinite(number)) return static_cast<float>(number);
  using Limits = std::numeric_limits<float>;
  return static_cast<float>(std::copysign(std::clamp<double>(std::abs(number), Limits::min(), Limits::max()), number));
}

void narrow(ir::Graph& function) {
  for (Value& value : function.values) {
    if (!is_float(value.type.dtype) || value.type.dtype == DType::kFloat32) continue;
    value.type.dtype = DType::kFloat32;
    if (const Array* constant = ir::constant_of(&value)) {
      const Array wide = constant->astype(DType::kFloat64);
      const Array array = Array::uninitialized(DType::kFloat32, wide.shape());
      std::ranges::transform(wide.values<double>(), array.values<float>().begin(), narrowed);
      value.op->attributes.set("value", array);
    }
  }
}

}  // namespace

Function exportable_function(const Program& program, bool narrows) {
  const ir::Graph& written = *ir::Access::graph(program);
  if (written.outputs.empty())
    ir::fail("the program '{}' has no outputs to export. Set program.outputs.", written.name);
  const Program clone = program.clone();
  ir::Graph& graph = *ir::Access::graph(clone);
  passes::remove_unsigned_types(graph);
  ir::walk(*graph.root(), [&](Op& op) {
    if (op.kind == kCall) keep_whole(op, narrows);
  });

  const ir::Liveness live(graph, graph.outputs);
  passes::Fragment fragment{.graph = &graph, .results = graph.outputs};
  std::ranges::copy_if(graph.inputs, std::back_inserter(fragment.arguments),
                       [&](const Value* input) { return live.contains(input); });
  for (Op* op : graph.root()->ops) {
    if (!live.contains(op) || op->kind == kData) continue;
    has(op->kind, ir::Trait::kGiven) ? fragment.arguments.push_back(op->output()) : fragment.ops.push_back(op);
  }
  Function function;
  std::vector<passes::Fact> facts;
  for (const Value* argument : fragment.arguments) {
    facts.push_back({argument->type});
    function.arguments.push_back(&written.values[argument->id]);
  }
  // The second round drops what the first made needless.
  function.graph = passes::specialize(*passes::specialize(fragment, facts));
  require_expressible(written, *function.graph, narrows);
  if (narrows) narrow(*function.graph);
  return function;
}

}  // namespace refluent::exporters
