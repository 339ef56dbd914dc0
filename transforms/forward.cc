#include "transforms/forward.h"

#include "backward/request.h"
#include "graph/messages.h"
#include "ops/creation.h"
#include "transforms/linearity.h"

namespace refluent {

Variables jvp(const Variables& targets, const Variables& inputs, const Variables& tangents, Location location) {
  const ir::Site site("jvp", location);
  const ir::Values of = ir::read_targets(targets);
  const Program program = targets[0].program();
  const ir::Graph& graph = *ir::Access::graph(program);
  const ir::Values with_respect_to = ir::read_inputs(program, inputs);
  ir::require_weights(program, with_respect_to, tangents, "tangents");
  ir::require_gradients(graph, of, with_respect_to);
  if (const ir::Op* op = ir::find_nonlinear_gradient(ir::Activity(graph, of, with_respect_to))) {
    ir::refuse_gradient(
        fmt::format("a custom gradient on the way has no forward form, because {} is not linear in the gradients "
                    "of its outputs. Use `gradients` or `jacobian`.",
                    describe(*op->source)));
  }
  ir::require_floats(of);

  // A gradient is linear in the targets' weights, and differentiating it by them transposes it.
  Variables weights;
  for (ir::Value* target : of) weights.push_back(zeros_like(ir::Access::variable(program, target)));
  const Variables pulled_back = ir::differentiate(program, of, weights, with_respect_to, {.is_transposed = true});
  return ir::differentiate(program, ir::read_targets(pulled_back), tangents, ir::read_targets(weights));
}

}  // namespace refluent
