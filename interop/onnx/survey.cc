#include "interop/onnx/survey.h"

#include "interop/onnx/node.h"

namespace refluent::importers::onnx {
namespace {

// Narrow integers are held as int32, whose arithmetic would not wrap where theirs does. These ops have no arithmetic.
constexpr std::string_view kKeepNarrow =
    "CenterCropPad Clip Compress Concat DepthToSpace Expand Flatten Gather GatherElements GatherND Identity Max Min "
    "Pad "
    "Reshape Slice SpaceToDepth Split Squeeze Tile Transpose Trilu Unsqueeze Where";
constexpr std::string_view kReadNarrow =
    "ArgMax ArgMin Cast Equal Greater GreaterOrEqual Less LessOrEqual NonZero Shape Size";

class Survey {
 public:
  void visit(const Graph& graph) {
    for (const Declaration& input : graph.inputs) note(input);
    for (const Tensor& tensor : graph.tensors) note(tensor.name, tensor.element);
    for (const Operation& op : graph.operations) visit(op);
    for (const Declaration& output : graph.outputs) note(output);
  }

  Unsupported unsupported;

 private:
  void note(const std::string& name, int64_t element) {
    if (!element_type(element)) unsupported.add("the type " + element_name(element));
    if (narrow_integer(element) && !name.empty()) narrow_[name] = element;
  }

  void note(const Declaration& declaration) {
    if (!declaration.foreign_kind.empty()) unsupported.add("the type " + declaration.foreign_kind);
    if (declaration.element != 0) note(declaration.name, declaration.element);
  }

  void visit(const Operation& op) {
    for (const std::string& fault : op.faults) unsupported.add(fault);
    Names passed = op.inputs;
    for (const auto& [attribute, graph] : op.graphs) {
      visit(*graph);
      for (const Declaration& output : graph->outputs) passed.push_back(output.name);
    }
    const auto rule = rules().find(op.type);
    if (rule == rules().end()) return unsupported.add("the op " + op.type);
    unsupported.check(op.type, op.attributes, rule->second->accepted);
    for (const char* name : {"to", "dtype", "output_datatype"}) {
      for (const int64_t number : op.attributes.integers(name)) note(op.outputs.empty() ? "" : op.outputs[0], number);
    }
    follow_narrow(op, passed);
  }

  void follow_narrow(const Operation& op, const Names& passed) {
    // CastLike takes only a type from its second input, and that is lost by then.
    const auto first = passed.begin() + (op.type == "CastLike" && !passed.empty() ? 1 : 0);
    const auto found =
        std::find_if(first, passed.end(), [&](const std::string& name) { return narrow_.contains(name); });
    if (found == passed.end() || is_listed(op.type, kReadNarrow)) return;
    const int64_t element = narrow_[*found];
    if (!is_listed(op.type, kKeepNarrow)) return unsupported.add(op.type + " of " + element_name(element));
    for (const std::string& output : op.outputs) note(output, element);
  }

  std::map<std::string, int64_t> narrow_;  // The type of each value that is a narrow integer.
};

}  // namespace

Unsupported survey(const Graph& model) {
  Survey walk;
  walk.visit(model);
  return walk.unsupported;
}

}  // namespace refluent::importers::onnx
