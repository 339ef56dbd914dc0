#include "transforms/forward.h"

#include "backward/request.h"
#include "control_flow/block_builder.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "transforms/tangents.h"

namespace refluent {
namespace {

using ir::Access;

ir::Tangent fitted(const Variable& tangent, const Variable& input) {
  return {input.program().full(input.sizes(), tangent, input.dtype())};
}

}  // namespace

Variables jvp(const Variables& targets, const Variables& inputs, const Variables& tangents, Location location) {
  const ir::Site site("jvp", location);
  const ir::Values of = ir::read_targets(targets);
  const Program program = targets[0].program();
  const ir::Values with_respect_to = ir::read_inputs(program, inputs);
  ir::require_weights(program, with_respect_to, tangents, "tangents");
  ir::require_tangents(*Access::graph(program), of, with_respect_to);
  ir::Tangents seeds;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Variable input = Access::variable(program, with_respect_to[i]);
    seeds.push_back(tangents[i].valid() ? fitted(tangents[i], input) : ir::Tangent{ones_like(input)});
  }
  return ir::push_forward(program, of, with_respect_to, seeds).tangents;
}

ValuesAndTangents ir::values_and_tangents(const Variables& targets, const Variables& inputs, const Variables& tangents,
                                          bool allow_unused) {
  const Values of = read_targets(targets);
  const Program program = targets[0].program();
  const Values given = read_inputs(program, inputs);
  require_weights(program, given, tangents, "tangents");
  Values moving;
  Tangents seeds;
  for (size_t i = 0; i < given.size(); ++i) {
    if (!tangents[i].valid() || !is_float(inputs[i].dtype())) continue;
    moving.push_back(given[i]);
    seeds.push_back(fitted(tangents[i], inputs[i]));
  }
  Values floats = of;
  std::erase_if(floats, [](const Value* target) { return !is_float(target->type.dtype); });
  require_tangents(*Access::graph(program), floats.empty() ? of : floats, moving.empty() ? given : moving,
                   allow_unused);
  return push_forward(program, of, moving, seeds);
}

ValuesAndTangents jvp(const Program& program, const Function& function, const Variables& arguments,
                      const Variables& tangents, const JvpOptions& options, Location location) {
  const ir::Site site("jvp", location);
  Variables copies;
  for (const Variable& argument : arguments) copies.push_back(identity(argument));
  const Variables results = ir::as_one_op(program, [&] { return ir::call_user(function, copies); });
  return ir::values_and_tangents(results, copies, tangents, options.allow_unused);
}

}  // namespace refluent
