// Walks a program's blocks, and keeps the latest value of each name.

#include "graph/messages.h"
#include "interop/options.h"
#include "interop/paddle/node.h"
#include "ops/narrow.h"

namespace refluent::importers::paddle {
namespace {

/// Any op may have these. Most choose a kernel or keep records, and have no bearing on what inference computes. The
/// rest ask for a fusion that Paddle's optimiser made, and must be off.
constexpr const char* kCommonAttributes =
    " op_role op_role_var op_namescope op_callstack op_device with_quant_attr struct_name name is_test force_cpu "
    "place_type use_cudnn use_mkldnn use_onednn use_gpudnn use_quantizer use_addto exhaustive_search workspace_size_MB "
    "mkldnn_data_type=float32| onednn_data_type=float32| force_fp32_output out_threshold Scale_in Scale_out "
    "Scale_weights Scale_in_eltwise Scale_x Scale_y scale_x scale_y scale_out x_data_format y_data_format "
    "skip_eager_deletion_vars infer_flags fuse_alpha fuse_beta fuse_brelu_threshold fuse_activation= fuse_relu=0 "
    "fuse_brelu=0 fuse_with_relu=0 fuse_residual_connection=0 fuse_relu_before_depthwise_conv=0 fused_reshape_X= "
    "fused_reshape_Y= fused_reshape_Out= fused_transpose_X= fused_transpose_Y= fused_transpose_Out=";

void survey(const std::vector<Block>& blocks, size_t index, Unsupported& unsupported) {
  for (const Operation& op : blocks[index].operations) {
    for (const int64_t body : op.attributes.integers("sub_block")) {
      if (body <= static_cast<int64_t>(index) || body >= std::ssize(blocks))
        unsupported.add(op.type + " with a damaged sub_block");
    }
    const auto rule = rules().find(op.type);
    if (rule == rules().end()) {
      unsupported.add("the op " + op.type);
      continue;
    }
    unsupported.check(op.type, op.attributes, rule->second->accepted + std::string(kCommonAttributes));
    for (const auto& slot : op.inputs) {
      if (!is_listed(slot.first, rule->second->accepted)) unsupported.add(op.type + " with the input " + slot.first);
    }
    for (const char* name : {"dtype", "out_dtype"}) {
      for (const int64_t number : op.attributes.integers(name)) {
        if (number != -1 && !element_type(number)) unsupported.add("the type " + element_name(number));
      }
    }
  }
}

void declare_inputs(Importer& importer, const ImportOptions& options) {
  const Block& root = importer.blocks[0];
  std::multimap<int64_t, std::string> feeds;
  for (const Operation& op : root.operations) {
    if (op.type == "feed") feeds.emplace(op.attributes.integer("col"), Node::name_in(op.outputs, "Out"));
  }
  for (const auto& [column, name] : feeds) {
    const auto found = root.variables.find(name);
    if (found == root.variables.end() || !found->second.dtype)
      refuse("the input '" + name + "' is not declared as a tensor");
    importer.values[name] =
        importer.program.data(name, input_shape(options, name, found->second.shape), found->second.dtype);
  }
  require_known_inputs(options, importer.program);
}

/// Declares the parameters that some op reads, and gives their names.
Names declare_parameters(Importer& importer, const ImportOptions& given) {
  std::map<std::string, bool> trainable;
  for (const Block& block : importer.blocks) {
    for (const Operation& op : block.operations) {
      for (const auto& [slot, names] : op.inputs) {
        for (const std::string& name : names)
          trainable.emplace(name, true).first->second &= slot != "Mean" && slot != "Variance";
      }
    }
  }
  Names declared;
  for (const auto& [name, variable] : importer.blocks[0].variables) {
    if (!variable.is_parameter || !trainable.contains(name) || importer.values.contains(name)) continue;
    const ParameterOptions options{.dtype = given.keep_narrow && variable.narrow ? variable.narrow : variable.dtype,
                                   .trainable = trainable[name] && is_float(*variable.dtype)};
    const Variable parameter = importer.program.parameter(given.prefix + name, variable.shape, options);
    ir::parameter_of(parameter)->initial_value = {};
    importer.values[name] = at_least_float32(parameter);
    declared.push_back(name);
  }
  return declared;
}

/// A name goes to its last value alone, so that fetching it is not ambiguous.
void name_values(Importer& importer) {
  const ir::Graph& graph = *ir::Access::graph(importer.program);
  Variables outputs;
  for (const auto& entry : importer.fetches) outputs.push_back(entry.second);
  importer.program.set_outputs(outputs);
  for (const auto& [name, value] : importer.values) {
    if (!name.empty() && !graph.named.contains(name) && !value.is_parameter()) value.named(name);
  }
}

}  // namespace

void Importer::run(size_t block) {
  running_.push_back(block);
  size_t place = 0;
  for (const Operation& op : blocks[block].operations) {
    const ir::Site site(source_of(op.type, "", file_, place++));
    lower(op);
  }
  running_.pop_back();
}

void Importer::lower(const Operation& op) {
  const Variables results = rules().at(op.type)->lower({op.attributes, op, *this, program, facts});
  auto result = results.begin();
  for (const char* slot : {"Out", "Output", "Y", "Result", "outputs", "Indices", "State"}) {
    for (const std::string& name : Node::names_in(op.outputs, slot)) {
      if (result == results.end()) return;
      // Paddle had no scalars before version 2.5, and gave them the shape [1].
      const bool is_old_scalar = result->rank() == 0 && declaration(name).shape.size() == 1;
      values[name] = is_old_scalar ? expand_dims(*result) : *result;
      ++result;
    }
  }
}

Variable Importer::find(const std::string& name) const {
  if (growing_arrays.contains(name))
    refuse("the array '" + name + "' is read in a loop that writes it, which is not supported");
  const auto found = values.find(name);
  if (found == values.end()) refuse("'" + name + "' is read, but nothing that is supported writes it before this");
  return found->second;
}

const Declaration& Importer::declaration(const std::string& name) const {
  for (auto block = running_.rbegin(); block != running_.rend(); ++block) {
    const auto found = blocks[*block].variables.find(name);
    if (found != blocks[*block].variables.end()) return found->second;
  }
  static const Declaration kUndeclared;
  return kUndeclared;
}

const std::map<std::string, const Rule<Node>*>& rules() {
  static const auto kRules = [] {
    std::map<std::string, const Rule<Node>*> all;
    for (const Table table : {math_rules(), array_rules(), layer_rules(), control_flow_rules()}) {
      for (const Rule<Node>& rule : table) all[rule.name] = &rule;
    }
    return all;
  }();
  return kRules;
}

const std::string& Node::name_in(const Slots& slots, std::string_view slot) {
  const auto found = slots.find(slot);
  if (found == slots.end() || found->second.size() != 1) refuse(fmt::format("it needs one variable as {}", slot));
  return found->second[0];
}

Names Node::names_in(const Slots& slots, std::string_view slot) {
  const auto found = slots.find(slot);
  return found == slots.end() ? Names() : found->second;
}

Variables Node::list(std::string_view slot) const {
  Variables variables;
  for (const std::string& name : names_in(op.inputs, slot)) variables.push_back(importer.find(name));
  return variables;
}

Sizes Node::sizes(std::initializer_list<std::string_view> slots, std::string_view attribute) const {
  for (const std::string_view slot : slots) {
    if (!given(slot)) continue;
    Sizes all;
    for (const Variable& part : list(slot)) all = ops::joined(all, facts.sizes(part));
    return all;
  }
  return as_sizes(integers(attribute));
}

Operand Node::number(std::string_view slot, std::string_view attribute, double fallback) const {
  return given(slot) ? Operand(facts.folded(reshape((*this)[slot], {}))) : Operand(real(attribute, fallback));
}

int Node::axis(const Variable& of, int64_t fallback, std::string_view slot) const {
  return axis_of(of,
                 given(slot) ? facts.integers(reshape((*this)[slot], {}), "the axis")[0] : integer("axis", fallback));
}

DType Node::dtype(std::string_view attribute, DType fallback) const {
  return element_type(integer(attribute, -1)).value_or(fallback);
}

}  // namespace refluent::importers::paddle

namespace refluent {

Program load_paddle(const std::filesystem::path& path, const Scope& scope, const ImportOptions& options) {
  namespace paddle = importers::paddle;
  const std::filesystem::path file = paddle::find_program(path);
  importers::Unsupported unsupported;
  const std::vector<paddle::Block> blocks = paddle::read_program(file, unsupported);
  for (size_t block = 0; block < blocks.size(); ++block) paddle::survey(blocks, block, unsupported);
  unsupported.refuse_any(file.string());
  const std::map<std::string, Array> arrays = paddle::read_parameters(file, blocks[0]);

  paddle::Importer importer(blocks, file.filename().string());
  importers::Names parameters;
  try {
    const ir::Site site(importers::source_of("the model", "", file.filename().string(), 0));
    paddle::declare_inputs(importer, options);
    parameters = paddle::declare_parameters(importer, options);
    importer.run(0);
    paddle::name_values(importer);
  } catch (const Error& error) {
    ir::fail("cannot import '{}': {}", file.string(), error.what());
  }
  importers::finish(options, importer.program, file.string());
  for (const std::string& name : parameters) {
    if (!arrays.contains(name)) continue;
    scope.set(options.prefix + name, arrays.at(name).astype(importer.program.var(options.prefix + name).dtype()));
  }
  return importer.program;
}

}  // namespace refluent
