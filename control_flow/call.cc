#include "control_flow/call.h"

#include "control_flow/block_builder.h"
#include "graph/calls.h"
#include "graph/messages.h"
#include "ops/narrow.h"
#include "ops/support.h"

namespace refluent::ir {
namespace {

Variables arguments_like(const BlockBuilder& builder, const Values& values) {
  Variables arguments;
  for (const Value* value : values) arguments.push_back(builder.argument(value->type, value->weak));
  return arguments;
}

Variables with_one_float_type(Variables arguments) {
  std::vector<Operand> floats;
  for (const Variable& x : arguments) {
    if (is_float(x.dtype())) floats.emplace_back(x);
  }
  for (Variable& x : arguments) {
    if (is_float(x.dtype())) x = cast(x.program(), x, promotion(x.program(), floats));
  }
  return arguments;
}

Block* build_gradient(const Program& program, const GradientFunction& gradient, const Values& inputs,
                      const Values& results) {
  BlockBuilder builder(program);
  const Variables arguments = arguments_like(builder, inputs);
  const Variables outputs = arguments_like(builder, results);
  Variables gradients = gradient(arguments, outputs, arguments_like(builder, results));
  for (size_t i = 0; i < std::min(gradients.size(), arguments.size()); ++i) {
    if (!is_float(arguments[i].dtype())) gradients[i] = arguments[i];
    if (!gradients[i].valid()) refuse(fmt::format("its gradient function gives nothing for argument {}", i));
  }
  if (!builder.close(gradients).empty()) refuse("a gradient function cannot assign a parameter");
  return builder.block();
}

Variables append_call(const Program& program, const std::string& name, const Function& body, const Variables& arguments,
                      const CallOptions& options) {
  Values inputs;
  for (const Variable& argument : arguments) inputs.push_back(read(program, argument));

  BlockBuilder builder(program);
  const std::map<size_t, Assigned> assigned = builder.close(body(arguments_like(builder, inputs)));
  std::vector<Block*> blocks = {builder.block()};
  for (const auto& entry : assigned) builder.block()->results.push_back(entry.second.after);
  if (options.gradient) {
    if (!assigned.empty())
      refuse("a function with a gradient of its own cannot assign a parameter. Assign it outside.");
    blocks.push_back(build_gradient(program, options.gradient, inputs, builder.block()->results));
  }
  Attributes attributes = options.attributes;
  attributes.set("name", name);
  if (options.recompute) attributes.set("recompute", 1);
  return append_owner(program, OpKind::kCall, std::move(inputs), std::move(attributes), std::move(blocks), assigned);
}

}  // namespace

Variables call(const Program& program, const std::string& name, const Function& body, const Variables& arguments,
               const CallOptions& options) {
  if (find_call(name) == nullptr) return append_call(program, name, body, arguments, options);
  // A device's kernel for a known call takes floats of one type, which is not narrow.
  return rounded_once(arguments, [&](const Variables& wide) {
    return append_call(program, name, body, with_one_float_type(wide), options);
  });
}

}  // namespace refluent::ir
