// A model's edges: its inputs, its weights and its outputs, under the program's own names.
#include <cmath>

#include "executor/scope_contents.h"
#include "graph/messages.h"
#include "interop/export/exporters.h"
#include "interop/export/function.h"
#include "interop/export/model_file.h"
#include "interop/export/translation.h"
#include "program/builder.h"

namespace refluent {
namespace exporters {
namespace {

using ir::Value;

// The function's type, which may be narrowed, but unsigned if the program's is.
ir::Type edge_type(const Value* written, const Value* inside) {
  return {is_unsigned(written->type.dtype) ? written->type.dtype : inside->type.dtype, inside->type.shape};
}

Array weight_for(const std::string& name, const Array& stored, const ir::Type& declared, DType exported) {
  if (ir::widened(stored.dtype()) != ir::widened(declared.dtype) || stored.shape() != declared.shape) {
    ir::fail("the parameter '{}' is {}, but its value in the scope is {}", name, to_string(declared),
             to_string(ir::type_of(stored)));
  }
  const auto overflows = [](double x) { return std::isfinite(x) && std::abs(x) > std::numeric_limits<float>::max(); };
  if (exported != declared.dtype && declared.dtype == DType::kFloat64 &&
      std::ranges::any_of(stored.values<double>(), overflows)) {
    ir::fail("the parameter '{}' has values that float32 cannot hold", name);
  }
  return stored.astype(exported);
}

class ModelWriter {
 public:
  ModelWriter(const ir::Graph& program, const Function& function)
      : program_(program),
        function_(function),
        root_(*function.graph->root()),
        graph_{program.name.empty() ? "main" : program.name},
        writer_(graph_, name_outputs()),
        values_(writer_, *function.graph) {}

  Graph write(const Scope& scope) && {
    declare_arguments(scope);
    values_.translate(root_);
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      const Declaration& output = graph_.outputs[i];
      if (is_argument_[i]) continue;
      const std::string name = cast(values_[root_.results[i]], output.type.dtype).name;
      graph_.nodes.push_back({"Identity", {name}, {output.name}});
    }
    drop_unused(graph_);
    return std::move(graph_);
  }

 private:
  // Returns the names that are taken. A program's are only labels, which several values may share.
  std::unordered_set<std::string> name_outputs() {
    std::unordered_set<std::string> taken;
    for (const Value* argument : function_.arguments) taken.insert(ir::name_of(argument));
    std::unordered_set<const Value*> listed;
    for (size_t i = 0; i < program_.outputs.size(); ++i) {
      const Value* output = program_.outputs[i];
      const bool is_argument = has(output->op->kind, ir::Trait::kGiven) && listed.insert(output).second;
      std::string name = ir::name_of(output);
      for (int copy = 2; !is_argument && !taken.insert(name).second; ++copy) {
        name = fmt::format("{}_{}", ir::name_of(output), copy);
      }
      is_argument_.push_back(is_argument);
      graph_.outputs.push_back({name, edge_type(output, root_.results[i])});
    }
    return taken;
  }

  void declare_arguments(const Scope& scope) {
    std::map<std::string, Array> stored = execution::contents_of(scope);
    std::vector<std::string> missing;
    for (const Value* inside : root_.arguments) {
      const Value* written = function_.arguments[inside->index];
      const std::string name = ir::name_of(written);
      const ir::Type type = edge_type(written, inside);
      if (written->op->kind == ir::OpKind::kData) {
        graph_.inputs.push_back({name, type});
      } else if (stored.contains(name)) {
        graph_.initializers[name] = weight_for(name, std::exchange(stored[name], {}), written->type, type.dtype);
      } else if (written->op->kind == ir::OpKind::kParameter) {
        missing.push_back(name);
      }
      values_.define(inside, cast({&writer_, name, type.dtype}, inside->type.dtype));
    }
    if (!missing.empty()) {
      ir::fail("the scope has no value for {}, and an export never makes one up. Train, run or load the model first.",
               ir::quoted_list(missing));
    }
  }

  const ir::Graph& program_;
  const Function& function_;
  const ir::Block& root_;
  Graph graph_;
  std::vector<bool> is_argument_;  // For each output: whether it is an input or a weight, under its own name.
  Writer writer_;
  Translation values_;
};

}  // namespace
}  // namespace exporters

void save_onnx(const Program& program, const std::filesystem::path& path, const Scope& scope,
               const ExportOptions& options) {
  const exporters::Function function = exporters::exportable_function(program, options.float32);
  write_model(exporters::ModelWriter(*ir::Access::graph(program), function).write(scope), path, options.external_data);
}

}  // namespace refluent
