// Walks a model's graphs, and keeps their names.

#include "control_flow/control_flow.h"
#include "graph/messages.h"
#include "interop/onnx/node.h"
#include "interop/onnx/survey.h"
#include "interop/onnx/tidy.h"
#include "interop/onnx/weights.h"
#include "interop/options.h"
#include "ops/narrow.h"

namespace refluent::importers::onnx {
namespace {

/// The branch that is kept of an If whose branches differ in rank.
struct Choice {
  const Operation* op = nullptr;
  bool keeps_then = true;
};

/// Thrown on meeting such an If for the first time. The import starts again, so that nothing of the other branch stays.
struct Undecided {
  const Operation* op = nullptr;
};

struct Weight {
  Variable parameter;
  Array array;
};

}  // namespace

/// One attempt to build the program.
class Importer {
 public:
  Importer(const std::filesystem::path& path, const ImportOptions& options, const Roles& roles,
           const std::vector<Choice>& choices)
      : file_(path.filename().string()), options_(options), roles_(roles), choices_(choices) {}

  Program import(const Graph& graph, const Scope& scope) {
    const ir::Site site(source_of("the model", "", file_, 0));
    Variables inputs;
    for (const Declaration& input : graph.inputs) {
      if (!input.dtype) refuse("the input '" + input.name + "' must declare its type");
      inputs.push_back(program_.data(input.name, input_shape(options_, input.name, input.shape), input.dtype));
    }
    require_known_inputs(options_, program_);
    Variables outputs = build(graph, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Declaration& declared = graph.outputs[i];
      if (!choices_.empty() && declared.shape && std::ssize(*declared.shape) != outputs[i].rank()) {
        refuse(fmt::format("the output '{}' is declared as {}, but is {}", declared.name, to_string(*declared.shape),
                           to_string(outputs[i].shape())));
      }
    }
    program_.set_outputs(outputs);
    finish(options_, program_, file_);
    for (const auto& entry : weights_) scope.set(entry.second.parameter.name(), entry.second.array);
    return program_;
  }

  Variables build(const Graph& graph, const Variables& arguments, const std::function<Variable(Variable)>& guard = {}) {
    if (arguments.size() != graph.inputs.size()) {
      refuse(fmt::format("its graph takes {} inputs, but is given {}", graph.inputs.size(), arguments.size()));
    }
    frames_.push_back({.guard = guard});
    for (size_t i = 0; i < arguments.size(); ++i) frames_.back().values[graph.inputs[i].name] = arguments[i];
    for (const Tensor& tensor : graph.tensors) frames_.back().values[tensor.name] = declare(tensor);
    for (const Operation& op : graph.operations) lower(op);
    Variables outputs;
    for (const Declaration& output : graph.outputs) outputs.push_back(find(output.name));
    frames_.pop_back();
    return outputs;
  }

  Variables branch(const Node& node, const Variable& flag) {
    const auto choice = std::ranges::find(choices_, &node.op, &Choice::op);
    if (choice != choices_.end()) return keep_one_branch(node, flag, choice->keeps_then);
    std::vector<int> ranks;
    const auto if_true = [&] {
      Variables results = node.build("then_branch");
      for (const Variable& result : results) ranks.push_back(result.rank());
      return results;
    };
    return cond(flag, if_true, [&] {
      Variables results = node.build("else_branch");
      if (!std::ranges::equal(results, ranks, {}, &Variable::rank)) throw Undecided{&node.op};
      return results;
    });
  }

  static const Graph& graph_of(const Node& node, const std::string& name) {
    if (!node.op.graphs.contains(name)) refuse("it lacks the graph '" + name + "'");
    return *node.op.graphs.at(name);
  }

 private:
  struct Frame {
    std::map<std::string, Variable> values = {};
    /// Applied to the floats that are read from outside.
    std::function<Variable(Variable)> guard;
  };

  Variables keep_one_branch(const Node& node, const Variable& flag, bool keeps_then) {
    const Variable holds = keeps_then ? flag : logical_not(flag);
    const std::string message = fmt::format(
        "the branches of this If differ in rank, so only its {} branch was imported, and these inputs take the other",
        keeps_then ? "then" : "else");
    const auto guard = [&, source = ir::Site::current()](const Variable& x) {
      const ir::Site site(source);
      return check(x, holds, message);
    };
    Variables results = build(graph_of(node, keeps_then ? "then_branch" : "else_branch"), {}, guard);
    for (Variable& result : results) result = guard(result);
    return results;
  }

  Variable find(const std::string& name) const {
    for (auto frame = frames_.rbegin(); frame != frames_.rend(); ++frame) {
      const auto found = frame->values.find(name);
      if (found == frame->values.end()) continue;
      const bool guarded = frame != frames_.rbegin() && frames_.back().guard && is_float(found->second.dtype());
      return guarded ? frames_.back().guard(found->second) : found->second;
    }
    if (left_out_.contains(name)) refuse("it reads '" + name + "', " + left_out_.at(name) + ", which is not supported");
    refuse("'" + name + "' is read, but nothing before this defines it");
  }

  Variable declare(const Tensor& tensor) {
    if (tensor.name.empty()) refuse("a tensor has no name");
    const Role role = roles_.of(tensor);
    if (role == Role::kConstant) return program_.constant(tensor.array).named(tensor.name);
    Weight& weight = weights_[tensor.identity];
    if (weight.parameter.valid()) return at_least_float32(weight.parameter);
    // Graphs side by side may each have a tensor of this name.
    std::string name = options_.prefix + tensor.name;
    for (int copy = 2; ir::Access::graph(program_)->named.contains(name); ++copy) {
      name = fmt::format("{}{}#{}", options_.prefix, tensor.name, copy);
    }
    const DType dtype =
        (options_.keep_narrow ? narrow_float(tensor.element) : std::nullopt).value_or(tensor.array.dtype());
    const ParameterOptions options{.dtype = dtype, .trainable = role == Role::kWeight};
    weight = {program_.parameter(name, tensor.array.shape(), options), tensor.array.astype(dtype)};
    ir::parameter_of(weight.parameter)->initial_value = {};
    return at_least_float32(weight.parameter);
  }

  void lower(const Operation& op) {
    const ir::Site site(source_of(op.type, op.label, file_, op.place));
    Node node{op.attributes, op, {}, program_, facts_, *this};
    for (const std::string& name : op.inputs) node.inputs.push_back(name.empty() ? Variable() : find(name));
    const Variables results = rules().at(op.type)->lower(node);
    for (size_t i = 0; i < op.outputs.size(); ++i) {
      if (!node.wants(i)) continue;
      if (i >= results.size()) {
        left_out_[op.outputs[i]] = fmt::format("output {} of {}", i, describe(*ir::Site::current()));
        continue;
      }
      const bool has_name = !ir::Access::value(results[i])->names.empty();
      frames_.back().values[op.outputs[i]] = (has_name ? identity(results[i]) : results[i]).named(op.outputs[i]);
    }
  }

  std::string file_;
  const ImportOptions& options_;
  const Roles& roles_;
  const std::vector<Choice>& choices_;
  Program program_;
  Facts facts_{program_};
  std::vector<Frame> frames_;
  std::map<size_t, Weight> weights_;
  std::map<std::string, std::string> left_out_;  // Outputs that are an error only if something reads them.
};

const std::map<std::string, const Rule<Node>*>& rules() {
  static const auto kRules = [] {
    std::map<std::string, const Rule<Node>*> all;
    for (const Table table : {elementwise_rules(), shape_rules(), indexing_rules(), reduction_rules(), layer_rules(),
                              attention_rules(), image_rules(), loop_rules(), signal_rules()}) {
      for (const Rule<Node>& rule : table) all[rule.name] = &rule;
    }
    return all;
  }();
  return kRules;
}

const Variable& Node::operator[](size_t i) const {
  if (!given(i)) refuse(fmt::format("it needs input {}", i));
  return inputs[i];
}

Variable Node::scalar(size_t i) const {
  return facts.folded((*this)[i].rank() == 0 ? inputs[i] : reshape(inputs[i], {}));
}

Sizes Node::sizes(size_t i, std::string_view attribute) const {
  return given(i) ? facts.sizes(inputs[i]) : as_sizes(integers(attribute));
}

DType Node::dtype(std::string_view attribute, DType fallback) const {
  return has(attribute) ? element_type(integer(attribute)).value() : fallback;
}

Variables Node::build(const std::string& graph, const Variables& arguments) const {
  return importer.build(Importer::graph_of(*this, graph), arguments);
}

Variables Node::branch(const Variable& flag) const { return importer.branch(*this, flag); }

}  // namespace refluent::importers::onnx

namespace refluent {

Program load_onnx(const std::filesystem::path& path, const Scope& scope, const ImportOptions& options) {
  namespace onnx = importers::onnx;
  onnx::Graph graph = onnx::read_model(path);
  onnx::sort_operations(graph);
  // What no output needs can still be fetched by name, so it stays unless it may be what is in the way.
  if (!onnx::survey(graph).empty()) onnx::drop_unused(graph);
  onnx::survey(graph).refuse_any(path.string());
  const onnx::Roles roles(graph);

  // A depth-first search for the branches under which the model type-checks.
  constexpr int kMostFailures = 64;
  std::vector<onnx::Choice> choices;
  std::string first_error;
  for (int failures = 0; failures < kMostFailures;) {
    try {
      return onnx::Importer(path, options, roles, choices).import(graph, scope);
    } catch (const onnx::Undecided& undecided) {
      choices.push_back({undecided.op});
    } catch (const Error& error) {
      if (failures++ == 0) first_error = error.what();
      while (!choices.empty() && !choices.back().keeps_then) choices.pop_back();
      if (choices.empty()) break;
      choices.back().keeps_then = false;
    }
  }
  ir::fail("cannot import '{}': {}", path.string(), first_error);
}

}  // namespace refluent
